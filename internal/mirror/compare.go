package mirror

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Verdict says how a row's two sides compare.
type Verdict uint8

// The verdicts. Missing, Extra and Different describe the target.
const (
	Equal Verdict = iota
	Missing
	Extra
	Different
	// InFlight means that the sides differ while a write to the row is on its way.
	InFlight
	// AtHome means that the row is at home in the target, so that the source no longer matters.
	AtHome
	// Surplus means equal under the GC rules, while the target has an expired cell that the source lacks.
	// The source may have collected it, or the application deleted it. It also means that the two differ
	// only in cells that are about to expire, which a slower clock would take for a difference.
	Surplus
)

var verdictNames = [...]string{"equal", "missing", "extra", "different", "in-flight", "at-home", "equal"}

func (v Verdict) String() string { return verdictNames[v] }

// Mismatch reports whether the verdict is a real difference.
func (v Verdict) Mismatch() bool { return v == Missing || v == Extra || v == Different }

// Diff compares what the application would read on each side: the source row without exclusions
// against the decoded target row, which may be nil. Call it after both reads. It judges by one look,
// so a difference may be a write in flight; see [Mirror.Compare].
func (m *Mirror) Diff(source row.Row, target *Entry) Verdict {
	var have []row.Cell
	if target != nil {
		if target.Home {
			return AtHome
		}
		if target.Err != nil {
			return Different
		}
		have = target.Cells
	}
	want := m.Rules.Keep(nil, source)
	if m.Layout.Equal(want, have) || IsOnlyMarker(source) {
		return Equal
	}
	surplus := m.Layout.Native() && slices.ContainsFunc(have, func(c row.Cell) bool {
		i, found := slices.BinarySearchFunc(want, c, row.Compare)
		return !found || !bytes.Equal(want[i].Value, c.Value)
	})
	now, schema := m.Config.Now(), m.Shape().Kept
	want, have = eval.Collect(nil, want, schema, now), eval.Collect(nil, have, schema, now)
	surplus = surplus || !m.Layout.Equal(want, have)
	// Either table may or may not have collected a cell. One time, no earlier than any clock that
	// could have, decides for both.
	at := now.Add(m.Config.Timing.Grace)
	want, have = eval.Collect(nil, want, schema, at), eval.Collect(nil, have, schema, at)
	switch equal := m.Layout.Equal(want, have); {
	case equal && surplus:
		return Surplus
	case equal:
		return Equal
	case len(have) == 0:
		return Missing
	case len(want) == 0:
		return Extra
	}
	return Different
}

// Compare gives a verdict on each of up to [LookupBatch] keys that no write in flight can spoil. A
// difference counts only if the row was clean under one token both before and after the source was
// read, and the journal had no entry for it in between.
func (m *Mirror) Compare(ctx context.Context, keys []string) ([]Verdict, error) {
	r := &reading{m: m, Query: Query{Read: bt.Read{ReadOptions: m.Patient()}}}
	before, tokens, err := r.lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	source, err := m.ReadSource(ctx, keys, r.Read)
	if err != nil {
		return nil, err
	}
	verdicts := make([]Verdict, len(keys))
	var suspects []string
	var at []int
	for i := range keys {
		switch verdicts[i] = m.Diff(source[i], &before[i]); {
		case !verdicts[i].Mismatch():
		case before[i].Dirty:
			verdicts[i] = InFlight
		default:
			suspects, at = append(suspects, keys[i]), append(at, i)
		}
	}
	if len(suspects) == 0 {
		return verdicts, nil
	}
	var journalled []string
	err = m.EachJournalled(ctx, bt.Points(suspects), func(key string, _ []Intent) error {
		journalled = append(journalled, key)
		return nil
	})
	if err != nil {
		return nil, err
	}
	after, tokensAfter, err := r.lookup(ctx, suspects)
	if err != nil {
		return nil, err
	}
	for j, i := range at {
		if after[j].Dirty || tokensAfter[j] != tokens[i] || slices.Contains(journalled, keys[i]) {
			verdicts[i] = InFlight
		}
	}
	return verdicts, nil
}

// Repair syncs the whole of each of keys, retrying transient errors, and returns an error for each.
// Once it has succeeded for a row, that row stays equal to its source whenever it is clean.
func (m *Mirror) Repair(ctx context.Context, keys []string) []error {
	errs := make([]error, len(keys))
	for start := 0; start < len(keys); start += SyncBatch {
		changes := make([]Change, min(SyncBatch, len(keys)-start))
		for i := range changes {
			changes[i].Key = keys[start+i]
		}
		copy(errs[start:], m.Sync(ctx, changes))
	}
	down := false // once one key has used up its retries, the rest do not wait through theirs
	for i, err := range errs {
		if !bt.Transient(err) || down {
			continue
		}
		errs[i] = bt.Do(ctx, 3*m.Config.Timing.Settle(), func(ctx context.Context) error {
			err := m.Sync(ctx, []Change{{Key: keys[i]}})[0]
			if errors.Is(err, ErrContended) {
				return m.demand(ctx, keys[i])
			}
			return err
		})
		down = bt.Transient(errs[i])
	}
	return errs
}

// demand has a hot row synced by whoever wins. It places an intent that has already expired, which
// only a sync of the whole row clears, and waits for that.
func (m *Mirror) demand(ctx context.Context, key string) error {
	slot, err := m.Layout.Locate(key)
	if err != nil {
		return Refusal(err)
	}
	demand := Placed{Intent: newDemand(key), Row: slot.Row}
	if err := m.placeDemand(ctx, demand); err != nil {
		return err
	}
	for {
		if err := m.Sync(ctx, []Change{{Key: key}})[0]; !errors.Is(err, ErrContended) {
			return err
		}
		meta, err := m.ReadMeta(ctx, slot.Row)
		if err != nil || !slices.Contains(meta.Intents, demand.Intent) {
			return err
		}
	}
}

func (m *Mirror) placeDemand(ctx context.Context, demand Placed) error {
	flight, err := m.Member.Begin()
	if err != nil {
		return err
	}
	defer flight.End()
	// From the handover on, no new intents come to keep a row contended for long.
	tenant, _ := m.Tenants.Of(demand.Key)
	if rung := flight.Rung(tenant); flight.Cautious || rung < tenants.RungVerify || rung > tenants.RungSwitchRead {
		return ErrContended
	}
	ctx, cancel := context.WithDeadline(ctx, flight.Deadline)
	defer cancel()
	sealed, err := m.PlaceUnlessSealed(ctx, demand)
	if !bt.Definite(err) {
		flight.Unknown(flight.Deadline)
	}
	if sealed {
		return ErrContended
	}
	return err
}
