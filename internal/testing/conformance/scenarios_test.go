package conformance

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/examples/jsonproto"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

var (
	seeds     = flag.Uint64("seeds", 1, "how many seeds to run for each scenario")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	pace      = flag.Int("requests", 4, "how many requests to send during each move, and after it")
)

func TestMain(m *testing.M) {
	if version := os.Getenv(versionVar); version != "" {
		if err := otherVersion(version, os.Args[1], os.Args[2]); err != nil {
			log.Fatal(err)
		}
		return
	}
	if err := errors.Join(jsonproto.Register(), registerStamped(2), registerInitial()); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// scenario is a migration to run random requests against.
type scenario struct {
	name   string
	key    string // the source's template; by default {tenant}#{user}#{period}
	layout config.Layout
	// fields are the values of the key's three fields, which are joined by "#". The default is nasty.
	// A run uses a few of each.
	fields [3][]string
	// tenantAt is the field that holds the tenant, or -1.
	tenantAt int

	// shapes takes the place of key and layout. tenant is a function, and movers two of its tenants.
	shapes []config.Shape
	tenant string
	movers []string

	// rename maps families to their names in the target.
	rename map[string]string

	aggregates bool // the table has sum and max families
	gc         bool // it has GC rules, and one side at a time is collected
	excludes   bool // the migration leaves out the data that exclusions names
}

// exclusions are used by the scenarios that have excludes set.
var exclusions = config.Exclude{
	Families: []string{"old"},
	Columns:  []string{"d:b"},
	Keys:     []string{"{tenant}#tmp#{rest}"},
	Before:   time.UnixMilli(2),
}

var profileColumn = map[string]string{"column": "d:a"}

// renames has a swap, a chain, and names that sort in another order than the old ones.
var renames = map[string]string{"d": "e", "e": "d", "Z": "_bt", "_bt": "z.last", "sum": "A-total"}

var scenarios = []scenario{
	{name: "copy", layout: testbed.Copy, aggregates: true},
	{name: "salted", layout: testbed.Salted, aggregates: true},
	{name: "pack", layout: testbed.Pack},
	{name: "pack-v1", layout: testbed.PackV1},
	{name: "pack-alone", layout: config.Layout{Kind: "pack", Key: "{tenant}#{user}#{period}"}},
	{name: "salted-pack", layout: config.Layout{Kind: "pack", Key: "{tenant}#{hash(user)%3}#{user}#"}},
	{name: "pack-across", layout: config.Layout{Kind: "pack", Key: "{tenant}#{period}"}},
	{name: "reordered", layout: testbed.Reordered},
	{
		name: "fixed-width", layout: config.Layout{Key: "{tenant}#{period:2}{user}"},
		fields: [3][]string{nasty[0], nasty[1], {"01", "0\x00", "#2", "\xff\xff", "long"}},
	},
	{
		name: "tenant-second", key: "{user}#{tenant}#{period}", layout: config.Layout{Kind: "pack", Key: "{user}#{tenant}#"},
		fields: [3][]string{nasty[1], nasty[0], nasty[2]}, tenantAt: 1,
	},
	{name: "no-tenant", key: "{site}#{user}#{period}", layout: config.Layout{
		Key: "{hash(user)%4}#{site}#{user}#{period}",
	}, tenantAt: -1},
	{name: "jsonproto", layout: config.Layout{Kind: jsonproto.Kind, Options: profileColumn}},
	{name: "gc-copy", layout: testbed.Copy, gc: true},
	{name: "gc-pack", layout: testbed.Pack, gc: true},
	{name: "gc-pack-v1", layout: testbed.PackV1, gc: true},
	{name: "exclude-copy", layout: testbed.Copy, excludes: true},
	{name: "rename", layout: testbed.Copy, rename: renames, aggregates: true},
	{name: "rename-salted", layout: testbed.Salted, rename: renames, aggregates: true, gc: true},
	{name: "rename-exclude", layout: testbed.Copy, rename: map[string]string{"d": "old", "e": "_btm3"}, excludes: true},
	{name: "exclude-pack", layout: testbed.Pack, excludes: true},
}

// tally says how much ground the runs have covered. -v prints it.
type tally struct {
	Runs, Compared, Errors, Refused, DirtyReads int64
}

func TestSameAnswers(t *testing.T) {
	var total tally
	defer func() { t.Logf("%+v", total) }()
	for _, s := range slices.Concat(scenarios, shapedScenarios) {
		t.Run(s.name, func(t *testing.T) {
			for seed := *firstSeed; seed < *firstSeed+*seeds && !t.Failed(); seed++ {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					run(t, s, seed, func(w *world) {
						w.tally = &total
						w.migrate()
					})
				})
			}
		})
	}
}
