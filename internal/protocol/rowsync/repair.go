package rowsync

import (
	"context"
	"errors"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/tenants"
)

// Repair syncs the whole of each of keys, retrying transient errors, and returns an error for each.
// Once it has succeeded for a row, that row stays equal to its source whenever it is clean.
func (s *Syncer) Repair(ctx context.Context, keys []string) []error {
	errs := make([]error, len(keys))
	for start := 0; start < len(keys); start += BatchSize {
		changes := make([]Change, min(BatchSize, len(keys)-start))
		for i := range changes {
			changes[i].Key = keys[start+i]
		}
		copy(errs[start:], s.Sync(ctx, changes))
	}
	down := false // once one key has used up its retries, the rest do not wait through theirs
	for i, err := range errs {
		if !bt.Transient(err) || down {
			continue
		}
		errs[i] = bt.Do(ctx, 3*s.cfg.LiveTiming().Settle(), func(ctx context.Context) error {
			err := s.Sync(ctx, []Change{{Key: keys[i]}})[0]
			if errors.Is(err, ErrContended) {
				return s.demand(ctx, keys[i])
			}
			return err
		})
		down = bt.Transient(errs[i])
	}
	return errs
}

// demand has a hot row synced by whoever wins. It places an intent that has already expired, which
// only a sync of the whole row clears, and waits for that.
func (s *Syncer) demand(ctx context.Context, key string) error {
	slot, err := s.mapper.Layout.Locate(key)
	if err != nil {
		return bt.Refusal(err)
	}
	demand := meta.Placed{Intent: meta.NewDemand(key), Row: slot.Row}
	if err := s.placeDemand(ctx, demand); err != nil {
		return err
	}
	for {
		if err := s.Sync(ctx, []Change{{Key: key}})[0]; !errors.Is(err, ErrContended) {
			return err
		}
		rowMeta, err := meta.Read(ctx, s.tables.Target, slot.Row)
		if err != nil || !slices.Contains(rowMeta.Intents, demand.Intent) {
			return err
		}
	}
}

func (s *Syncer) placeDemand(ctx context.Context, demand meta.Placed) error {
	flight, err := s.lease.Begin()
	if err != nil {
		return err
	}
	defer flight.End()
	// From the handover on, no new intents come to keep a row contended for long.
	tenant, _ := s.mapper.Tenants.Of(demand.Key)
	if rung := flight.Rung(tenant); flight.Cautious || rung < tenants.RungVerify || rung > tenants.RungSwitchRead {
		return ErrContended
	}
	ctx, cancel := context.WithDeadline(ctx, flight.Deadline)
	defer cancel()
	sealed, err := meta.PlaceUnlessSealed(ctx, s.tables.Target, demand, meta.Claim{})
	if !bt.Definite(err) {
		flight.Unknown(flight.Deadline)
	}
	if sealed {
		return ErrContended
	}
	return err
}

// SettleRow syncs a target row if it has an intent that has expired, and returns that intent's key.
func (s *Syncer) SettleRow(ctx context.Context, targetRow string) (key string, err error) {
	rowMeta, err := meta.Read(ctx, s.tables.Target, targetRow)
	if err != nil || len(rowMeta.Intents) == 0 || !rowMeta.Intents[0].Expired(&s.cfg) {
		return "", err
	}
	key = rowMeta.Intents[0].Key
	return key, s.Sync(ctx, []Change{{Key: key}})[0]
}
