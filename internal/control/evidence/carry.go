package evidence

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// carriedKey names the record which says that the carrying over for an upgrade is complete.
func carriedKey(upgradeSeq int64) string { return fmt.Sprintf("carried/%016d", upgradeSeq) }

// carriedOver reports whether the sums hold all that the members' own rows do.
func carriedOver(ctx context.Context, c *control.Control, state *log.State) (bool, error) {
	if state.Protocol < log.Protocol3 || state.UpgradeSeq == 0 {
		return state.Protocol >= log.Protocol3, nil
	}
	record, err := c.Get(ctx, carriedKey(state.UpgradeSeq))
	return record.Version != "", err
}

// CarryOver adds up the rows that members kept before the upgrade, and stores each subject's total beside its
// sums. It does nothing until every member has acknowledged the upgrade, after which those rows do not change.
// So it may be interrupted, or run by several processes at once. The rows are left to age out.
//
// It reports whether nothing is left to do.
func CarryOver(ctx context.Context, c *control.Control, state *log.State) (done bool, err error) {
	done, err = carriedOver(ctx, c, state)
	if err != nil || done || state.Protocol < log.Protocol3 {
		return done, err
	}
	members, err := c.Members(ctx)
	if err != nil || len(control.Behind(members, state.UpgradeSeq)) > 0 {
		return false, err
	}
	latest, err := c.State(ctx) // it has every window that a row can count in
	if err != nil {
		return false, err
	}
	totals := newTotals(c, latest)
	if err := totals.readOwnRows(ctx, c, nil); err != nil {
		return false, err
	}
	for _, w := range carriedWrites(totals, state.UpgradeSeq) {
		send := func(ctx context.Context) error { return cmp.Or(c.WriteSums(ctx, w)...) }
		if err := bt.Do(ctx, c.Config().LiveTiming().WriteTimeout, send); err != nil {
			return false, fmt.Errorf("carry the proxies' evidence over: %w", err)
		}
	}
	_, err = c.Swap(ctx, control.Record{Key: carriedKey(state.UpgradeSeq)}, []byte("{}"))
	if errors.Is(err, control.ErrConflict) {
		return true, nil
	}
	return err == nil, err
}

func carriedWrites(totals *Totals, upgradeSeq int64) (writes []*control.SumWrite) {
	var open [sumRows]*control.SumWrite
	for name, t := range totals.tallies {
		s := subjectOf(name)
		row := s.id.row()
		if open[row] == nil || open[row].Cells() == perWrite {
			open[row] = control.NewSumWrite(sumsKey(row))
			writes = append(writes, open[row])
		}
		open[row].Note(s.prefix()+string(carriedField), upgradeSeq, encode(t))
	}
	return writes
}
