package catalog_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// The CLI's tests cover what its flags can ask for. These cover what only a program can.

func TestBadRequests(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1, 1, "acme")
		acme := []string{"acme"}
		for _, sel := range []catalog.Selector{
			{}, {Except: acme}, {All: true, Names: acme}, {Percent: -1}, {Percent: math.NaN()},
			{Stages: []tenants.Stage{"soon"}}, {FromFile: []string{"a#b"}},
		} {
			if picked, err := catalog.Select(b.Ctx, b.Config, sel); !errors.Is(err, config.ErrInvalid) {
				t.Errorf("%+v picks %q, with the error %v", sel, picked.Names(), err)
			}
		}
		if err := catalog.Wait(b.Ctx, b.Config, acme, catalog.Goal{}, 0); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("a wait for no goal: %v", err)
		}
		both := catalog.DiscoverOptions{FromFile: acme, Query: "SELECT 'acme'", QueryEndpoint: "http://127.0.0.1:1"}
		if _, err := catalog.Discover(b.Ctx, b.Config, both); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("a file and a query: %v", err)
		}
	})
}

func TestEditedTimingsDoNotStopASelection(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Advance(tenants.Replicate, "acme")
		edited := b.Config
		edited.Timing.MaxStale *= 2
		picked, err := catalog.Select(b.Ctx, edited, catalog.Selector{All: true, For: catalog.ForRollback})
		b.Must(err)
		if want := []catalog.Tenant{{Name: "acme", Rung: tenants.RungReplicate}}; !slices.Equal(picked.Tenants, want) {
			t.Errorf("picked %+v, want %+v", picked.Tenants, want)
		}
	})
}
