package evidence

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
)

// Before the third protocol each member has one row, which outlives it, with its running totals in a column
// for each subject.
const (
	tallyPrefix = "evidence/"
	// perWrite bounds the subjects in one write to such a row.
	perWrite = 1000
)

// ownRow publishes a proxy's evidence in a row of its own.
type ownRow struct {
	control *control.Control
	key     string
	columns map[string]*ownColumn
	changed []*ownColumn
}

type ownColumn struct {
	subject subject
	total   Tally
	// unsent is the news that no write has held. Unsure is the bad news of writes that failed, or that may have
	// come too late to be carried over.
	unsent, unsure Tally
	listed         bool // in changed
}

func (o *ownRow) add(s subject, news Tally) {
	column := o.columns[s.name]
	if column == nil {
		column = &ownColumn{subject: s}
		o.columns[s.name] = column
	}
	column.total = merge(column.total, news)
	column.unsent = merge(column.unsent, news)
	if !column.listed {
		column.listed = true
		o.changed = append(o.changed, column)
	}
}

// flush publishes the columns that have changed. View must be from before the upgrade.
func (o *ownRow) flush(ctx context.Context, view *control.View, stamp time.Time) error {
	for len(o.changed) > 0 {
		columns := o.changed[:min(len(o.changed), perWrite)]
		reports := make([]control.Report, len(columns))
		for i, c := range columns {
			reports[i] = control.Report{Key: o.key, Column: c.subject.name, Time: stamp, Value: encode(c.total)}
			c.unsure = merge(c.unsure, c.unsent.badNews())
			c.unsent = Tally{}
		}
		if err := o.control.Publish(ctx, reports...); err != nil {
			return err
		}
		// While its lease holds, the carrying over waits for this member to acknowledge the upgrade.
		inTime := !view.Lapsed(time.Now())
		for _, c := range columns {
			c.listed = false
			if inTime {
				c.unsure = Tally{}
			}
		}
		o.changed = o.changed[len(columns):]
	}
	return nil
}

// owesFinding reports whether a column with a finding has yet to be published.
func (o *ownRow) owesFinding() bool {
	owes := func(c *ownColumn) bool { return c.unsent.hasFinding() || c.unsure.hasFinding() }
	return slices.ContainsFunc(o.changed, owes)
}

// handOver gives the sums whatever the row is not known to hold, and leaves the row as it is for good.
func (o *ownRow) handOver(sums *sumWriter) {
	for _, c := range o.columns {
		sums.add(c.subject, merge(c.unsent, c.unsure))
	}
	clear(o.columns)
	o.changed = nil
}

// readOwnRows adds what the members' own rows say of subjects, or of all if there are none.
func (b *Totals) readOwnRows(ctx context.Context, c *control.Control, subjects []subject) error {
	q := control.ReportQuery{Keys: row.Prefix(tallyPrefix)}
	for _, s := range subjects {
		q.Columns = append(q.Columns, s.name)
	}
	// Decoding takes far longer than reading, so it is spread over the cores.
	var decoders errgroup.Group
	var entering sync.Mutex
	decoders.SetLimit(runtime.GOMAXPROCS(0))
	start := func(reports []control.Report) {
		decoders.Go(func() error {
			for _, r := range reports {
				t, err := decode(r.Value)
				if err != nil {
					return fmt.Errorf("%s: %w", r.Key, err)
				}
				entering.Lock()
				b.enter(r.Column, t)
				entering.Unlock()
			}
			return nil
		})
	}
	var batch []control.Report
	err := c.Reports(ctx, q, func(r control.Report) error {
		batch = append(batch, r)
		if len(batch) == perWrite {
			start(batch)
			batch = make([]control.Report, 0, perWrite)
		}
		return nil
	})
	start(batch)
	if err := cmp.Or(err, decoders.Wait()); err != nil {
		return fmt.Errorf("read the proxies' evidence: %w", err)
	}
	return nil
}
