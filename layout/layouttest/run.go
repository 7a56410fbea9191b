package layouttest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// Run runs test once for each of stages, or for every stage if none is given, as a subtest of that
// name. Each gets fresh tables, with the fixture's rows migrated to that stage for all tenants, and a
// stock client that goes through a proxy. At [tenants.Finished] the proxy is a translator.
//
// The migration's waits pass on virtual time, so they cost nothing. test itself runs on real time.
func (f Fixture) Run(t *testing.T, test func(*testing.T, *bigtable.Client), stages ...tenants.Stage) {
	t.Helper()
	if len(stages) == 0 {
		stages = tenants.Stages()
	}
	for _, stage := range stages {
		t.Run(string(stage), func(t *testing.T) { test(t, f.client(t, stage)) })
	}
}

func (f Fixture) client(t *testing.T, stage tenants.Stage) *bigtable.Client {
	must := func(t *testing.T, err error) {
		if err != nil {
			t.Fatalf("layouttest: migrate to %s: %v", stage, err)
		}
	}
	_, err := tenants.ParseStage(string(stage))
	must(t, err)
	s, err := f.open(t.Context())
	must(t, err)
	t.Cleanup(s.server.Close)
	must(t, s.fill(t.Context()))

	// The migration is set in the recent past, so that the clock does not run backwards after it.
	began := time.Now().Add(-20 * s.cfg.LiveTiming().Settle())
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(began))
		err = migrate(t.Context(), s.cfg, stage)
	})
	must(t, err)

	s.cfg.Finished = stage == tenants.Finished
	proxy, err := dualwrite.Open(t.Context(), s.cfg)
	must(t, err)
	t.Cleanup(func() {
		if err := proxy.Close(context.Background()); err != nil {
			t.Errorf("layouttest: close the proxy: %v", err)
		}
	})
	client, err := proxy.Client(t.Context())
	must(t, err)
	return client
}

func (s *sandbox) fill(ctx context.Context) error {
	source := bt.NewTable(s.server.Conn(""), s.cfg.Source.Name(), "")
	for _, r := range s.rows {
		muts := make([]*pb.Mutation, len(r.Cells))
		for i, c := range r.Cells {
			if family := s.schema.Family(c.Family); family != nil && family.Aggregate {
				muts[i] = bt.Merge(c)
			} else {
				muts[i] = bt.Set(c.Family, c.Qualifier, c.Timestamp, c.Value)
			}
		}
		if err := source.Mutate(ctx, r.Key, muts...); err != nil {
			return fmt.Errorf("write row %q to the source: %w", r.Key, err)
		}
	}
	return nil
}

// migrate does what an operator would, through every gate.
func migrate(ctx context.Context, cfg config.Config, to tenants.Stage) (err error) {
	if _, err := cutover.Init(ctx, cfg); err != nil {
		return err
	}
	proxy, err := dualwrite.Open(ctx, cfg) // switch-read needs one
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, proxy.Close(ctx)) }()
	driver, err := cutover.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer driver.Close()
	for _, stage := range tenants.Stages()[1:] {
		if err == nil && stage.Rung() <= to.Rung() {
			err = enter(ctx, cfg, driver, stage)
		}
	}
	return err
}

func enter(ctx context.Context, cfg config.Config, driver *cutover.Driver, stage tenants.Stage) error {
	everyone := []string{tenants.Everyone}
	switch stage {
	case tenants.Verify:
		if res, err := backfill.Run(ctx, cfg, backfill.Options{Tenants: everyone}); err != nil {
			return withRows(err, res.FailedKeys)
		}
	case tenants.SwitchRead, tenants.StopWrite:
		if res, err := verify.Sweep(ctx, cfg, verify.Options{Tenants: everyone}); err != nil {
			return withRows(err, res.FailedKeys)
		}
	case tenants.Finished:
		res, err := driver.Finish(ctx, cutover.FinishOptions{})
		return withRows(err, res.Audit.Unaccounted)
	}
	_, err := driver.Advance(ctx, cutover.Move{Tenants: everyone, To: stage, Confirm: cfg.Name})
	return err
}

// withRows adds the first of the rows that err is about.
func withRows(err error, rows []jobs.Finding) error {
	if err == nil || len(rows) == 0 {
		return err
	}
	return fmt.Errorf("%w; row %q: %s", err, rows[0].Key, rows[0].Reason)
}
