package cutover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on the tables as they are now. A proof says only how they once were.

var tablesGate = gate{
	name: tenants.GateTables,
	open: func(in *gateInputs, _ *overview.Tenant) bool { return in.Drift == nil },
	words: func(in *gateInputs, _ *overview.Tenant) (string, string, string) {
		const threshold = "tables that agree with the log"
		if in.Drift == nil {
			return "no drift found", threshold, ""
		}
		return in.Drift.Reason, threshold, in.Drift.Next
	},
}

// difference is a row that differs with no write in flight.
type difference struct {
	key     string
	verdict compare.Verdict
	// tenants lists those of the step's tenants in which the sample found any.
	tenants []string
}

var sampleGate = gate{
	name: tenants.GateSample,
	open: func(in *gateInputs, s *overview.Tenant) bool {
		return in.sampled == nil || !slices.Contains(in.sampled.tenants, s.Names[0])
	},
	words: func(in *gateInputs, s *overview.Tenant) (string, string, string) {
		figure := "compared on advance"
		if found := in.sampled; found != nil {
			figure = fmt.Sprintf("row %q is %s in the target, which voids the sweep", found.key, found.verdict)
		}
		return figure, "no difference in a sample of rows", "find the cause, then " + suggest.Verify.For(in.Config, s.Names)
	},
}

// Sampled rows are compared a few at a time, as nothing is known of their size.
const (
	sampleBatch   = 16
	sampleWorkers = 4
)

// sample compares rows from across the tenants of a step, and returns what differs, or nil.
func (d *Driver) sample(ctx context.Context, state *log.State, names []string) (*difference, error) {
	nameOf := func(tenant string) (name string, moving bool) {
		if _, named := slices.BinarySearch(names, tenant); named {
			return tenant, true
		}
		_, moving = slices.BinarySearch(names, state.LoggedAs(tenant))
		return state.LoggedAs(tenant), moving
	}
	if _, err := d.m.Load(ctx); err != nil {
		return nil, err
	}
	ranges, err := seek.New(d.m.Mapper.Tenants.Head(), names).Whole(ctx, d.m.Tables.Source, d.m.Tables.Patient())
	if err != nil {
		return nil, err
	}
	keys, err := d.m.Comparer.Sample(ctx, ranges, func(tenant string) bool {
		_, moving := nameOf(tenant)
		return moving
	})
	if err != nil {
		return nil, err
	}
	verdicts, err := d.compare(ctx, keys)
	if err != nil {
		return nil, fmt.Errorf("compare a sample of rows: %w", err)
	}
	var found *difference
	for i, verdict := range verdicts {
		if !verdict.Mismatch() {
			continue
		}
		if found == nil {
			found = &difference{key: keys[i], verdict: verdict}
		}
		tenant, _ := d.m.Mapper.Tenants.Of(keys[i])
		if name, _ := nameOf(tenant); !slices.Contains(found.tenants, name) {
			found.tenants = append(found.tenants, name)
		}
	}
	return found, nil
}

func (d *Driver) compare(ctx context.Context, keys []string) ([]compare.Verdict, error) {
	verdicts := make([]compare.Verdict, len(keys))
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(sampleWorkers)
	for start := 0; start < len(keys); start += sampleBatch {
		batches.Go(func() error {
			found, err := d.m.Comparer.Compare(ctx, keys[start:min(start+sampleBatch, len(keys))])
			copy(verdicts[start:], found)
			return err
		})
	}
	return verdicts, batches.Wait()
}

// sampled is a sample that found no difference.
type sampled struct {
	step
	at time.Time
}

// checkSample compares a sample before a step towards switch-read or stop-write. One sample serves both
// rungs of such a move, and its retries, as long as it is fresh. A difference is logged like a sweep's.
func (r *mover) checkSample(ctx context.Context, in *gateInputs, s step) (err error) {
	if s.to < tenants.RungStrict {
		return nil
	}
	sameMove := (r.sampled.to <= tenants.RungSwitchRead) == (s.to <= tenants.RungSwitchRead)
	if sameMove && slices.Equal(r.sampled.tenants, s.tenants) && time.Since(r.sampled.at) < r.cfg.LiveTiming().Lease {
		return nil
	}
	in.sampled, err = r.sample(ctx, in.State, s.tenants)
	switch {
	case err != nil:
	case in.sampled == nil:
		r.sampled = sampled{step: s, at: time.Now()}
	case !r.DryRun:
		// If the log has moved on, the difference may be a rollback's. The caller then starts again.
		_, err = r.control.Append(ctx, in.State, log.Entry{
			Kind: log.KindDiffers, Tenants: in.sampled.tenants, Under: in.State.Seq + 1, Reason: "a sampled row differs",
		})
	}
	return err
}
