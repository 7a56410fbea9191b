package verify

import (
	"context"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// prepare waits until every write leaves an intent. A sweep that proves also waits out the syncs that
// began before then, as one of them could land behind it with an old state, and then for replication:
// a write of a pending tenant may have gone to any cluster.
func (s *sweep) prepare(ctx context.Context, j *job.Job) error {
	state := j.Member.Lease.View().State
	timing := state.Timings.Longest()
	var latest log.Standing
	unsettled := false
	for _, st := range j.Standings(state) {
		longAgo := j.Config.Now().Sub(st.VerifyAt) > timing.Lease+timing.MaxStale+2*timing.Settle()
		// Only a sweep that has waited can have proven a tenant, and only a proven one can have switched.
		if waited := st.Swept || st.Rung >= tenants.RungSwitchRead || longAgo; !waited && st.VerifySeq > latest.VerifySeq {
			latest = st
		}
		unsettled = unsettled || (!st.Swept && state.FailoverSeq > 0)
	}
	if latest.VerifySeq > 0 {
		if err := j.Tables.Control.Await(ctx, latest.VerifySeq, latest.VerifyAt); err != nil {
			return err
		}
	}
	if !s.proves() {
		return nil
	}
	if latest.VerifySeq > 0 || unsettled {
		j.Log.InfoContext(ctx, "waiting for earlier writes to settle", "for", j.Tables.Control.Bound().Settle())
		if err := j.Tables.Control.Settle(ctx); err != nil {
			return err
		}
	}
	return awaitReplication(ctx, j)
}

func awaitReplication(ctx context.Context, j *job.Job) error {
	if err := j.Tables.AwaitReplication(ctx, j.Config.Source, false); err != nil {
		return err
	}
	return j.Tables.AwaitReplication(ctx, j.Config.Target, false)
}

// logName is what an entry calls a tenant. Naming one that follows "*" would part it from "*".
func logName(j *job.Job, state *log.State, tenant string) string {
	if _, named := slices.BinarySearch(j.Names, tenant); named {
		return tenant
	}
	return state.LoggedAs(tenant)
}

// dispute is what a sweep has found of a tenant's rows.
type dispute uint8

const (
	repairing  dispute = iota // they differ, and are about to be repaired
	failing                   // they cannot be compared or repaired, and this job will try again
	leaving                   // they differ, and stay so
	concluding                // they differed after the switch, and the sweep has ended
)

// known reports whether the log already holds all that follows from d.
func (d dispute) known(state *log.State, s log.Standing, under int64) bool {
	switch {
	case d == concluding, s.Swept:
		return false
	case s.Rung >= tenants.RungSwitchRead && s.SoakSeq < state.JobSeq:
		return false
	case d == failing:
		return s.DiffersUnder >= under
	case d == leaving:
		return s.DiffersUnder > state.JobSeq
	}
	return true
}

// log takes the proofs of tenants away, and starts their final soaks again. A sweep that began before
// this one can no longer prove them, and if the rows are left as they are, nor can any that has begun.
func (d dispute) log(ctx context.Context, j *job.Job, names []string) (*log.State, error) {
	return j.Tables.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		if state.Finished() { // the difference means nothing, as rows no longer have seals
			_, err := checkVerifying(j.Config, state, names)
			return nil, err
		}
		entry := &log.Entry{Kind: log.KindDiffers, Under: j.Under}
		if d == leaving {
			entry.Under = state.Seq + 1
		}
		for _, name := range names {
			if j.Cares(state, name) && !d.known(state, state.Of(name), j.Under) {
				entry.Tenants = append(entry.Tenants, logName(j, state, name))
			}
		}
		if len(entry.Tenants) == 0 || j.DryRun() {
			return nil, nil
		}
		slices.Sort(entry.Tenants)
		entry.Tenants = slices.Compact(entry.Tenants)
		return entry, nil
	})
}

// conclude returns the tenants whose proof the log has accepted, for the stage that they are at.
func (s *sweep) conclude(ctx context.Context, j *job.Job, found *job.Findings) ([]string, error) {
	// The final soak counts from the end of a sweep that found a bypass, not from its first finding.
	state, err := concluding.log(ctx, j, found.Tenants(bypassedTopic))
	if err != nil || !s.proves() {
		return nil, err
	}
	clean := j.Clean(state, found.Failed(), found.Tenants(bypassedTopic))
	if len(clean) == 0 {
		return nil, nil
	}
	if err := drain(ctx, j, state, clean); err != nil {
		return nil, err
	}
	restart, notes, err := restarting(ctx, j, state, clean)
	if err != nil {
		return nil, err
	}
	for _, e := range []log.Entry{{Tenants: restart, Restart: true}, {Tenants: job.Without(clean, restart)}} {
		e.Kind = log.KindProven
		e.Under = j.Under
		e.Began = j.AsOf
		if len(e.Tenants) > 0 {
			if state, err = j.Tables.Control.Update(ctx, func(*log.State) (*log.Entry, error) { return &e, nil }); err != nil {
				return nil, err
			}
		}
	}
	// Shadow reads count under the proof once their proxy has seen it. A silent one is not waited out.
	seen, cancel := context.WithTimeout(ctx, interval.Spread(j.Config.LiveTiming()))
	defer cancel()
	_ = j.Tables.Control.AwaitRead(seen, state.Seq, j.Config.Now())
	proven := slices.DeleteFunc(clean, func(name string) bool {
		st := state.Of(name)
		// With no soak to wait for, another sweep at once gives the final proof that this one could not.
		wantsFinal := st.Rung == tenants.RungSwitchRead && !st.SweptAtSwitch && j.Config.Gates.FinalSoak == 0
		return !j.Cares(state, name) || !st.Swept || wantsFinal
	})
	notes = job.Where(state, notes, func(st log.Standing) bool { return st.Swept })
	return proven, j.Lasting(repairedTopic).Delete(ctx, notes...)
}

// drain clears the journal of the tenants that are about to be proven. What has yet to expire is
// left to the proxies, and to the gate.
func drain(ctx context.Context, j *job.Job, state *log.State, clean []string) error {
	timing := j.Config.LiveTiming()
	return bt.Do(ctx, timing.MaxStale, func(ctx context.Context) error {
		return j.Member.Syncer.Drain(ctx, func(key string) bool {
			tenant, fits := j.Mapper.Tenants.Of(key)
			if !fits {
				tenant, fits = j.Mapper.Tenants.OfPrefix(key)
			}
			return fits && j.Cares(state, tenant) && len(job.Without(j.NamesFor(state, tenant), clean)) == 0
		})
	})
}

// restarting returns those of clean whose shadow reads should count afresh, and the notes of repairs
// that this settles. A mismatch seen while a tenant stood proven, and which no repair explains, stays
// on record.
func restarting(
	ctx context.Context, j *job.Job, state *log.State, clean []string,
) (restart, notes []string, err error) {
	err = j.Lasting(repairedTopic).Each(ctx, func(n jobs.Finding) {
		if names := j.NamesFor(state, n.Key); len(names) > 0 && len(job.Without(names, clean)) == 0 {
			restart = append(restart, names...)
			notes = append(notes, n.Key)
		}
	})
	if err != nil {
		return nil, nil, err
	}
	shadowReads, err := evidence.Load(ctx, j.Tables.Control, state, clean)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range clean {
		seen := shadowReads.Of(name)
		// Mismatches are explained by a tenant that was not proven, or an order of families that was not known.
		explained := !state.Of(name).Swept || state.OrderSeq > state.Of(name).ShadowSeq
		if mismatched := seen.Mismatched() > 0; (mismatched && explained) || (!mismatched && seen.Errors > 0) {
			restart = append(restart, name)
		}
	}
	slices.Sort(restart)
	return slices.Compact(restart), notes, nil
}
