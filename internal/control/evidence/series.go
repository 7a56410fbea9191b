package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/row"
)

// The series has a row of sums for each interval. Before the third protocol each member has a row of its own for
// each, and the first release kept one row with a column for each member.
const (
	summedSeriesPrefix = "summed-series/"
	seriesPrefix       = "trend/"
	sharedSeriesPrefix = "series/"
)

func intervalKey(prefix string, t time.Time) string { return fmt.Sprintf("%s%012d", prefix, t.Unix()) }

// seriesWriter publishes a proxy's part of the series. That is only for people to look at, so what fails is lost.
type seriesWriter struct {
	control  *control.Control
	member   string
	interval time.Time // the one that the counts are of
	// unsent has gone nowhere yet, and inOwnRow has gone to the member's own row.
	unsent, inOwnRow Counts
	sentAt           time.Time
}

// add takes news that came at a time. Some of an interval's may count for the one before, so that the proxies
// do not all write at the turn of a minute.
func (w *seriesWriter) add(news Counts, at time.Time) {
	if news.Compared()+news.Errors+news.Target.Count() == 0 {
		return
	}
	point := at.Truncate(interval.SeriesPoint(w.control.Config().LiveTiming()))
	if w.empty() && !point.Equal(w.interval) {
		w.interval = point
		w.inOwnRow = Counts{}
	}
	w.unsent = w.unsent.Plus(news, 1)
}

func (w *seriesWriter) empty() bool {
	return w.unsent.Compared()+w.unsent.Errors+w.unsent.Target.Count() == 0
}

func (w *seriesWriter) flush(ctx context.Context, stamp time.Time, summed, last bool) {
	if w.empty() || (!last && time.Since(w.sentAt) < interval.SeriesWrite(w.control.Config().LiveTiming())) {
		return
	}
	w.sentAt = time.Now()
	if summed {
		write := control.NewSumWrite(intervalKey(summedSeriesPrefix, w.interval))
		putTally(write, "", &Tally{Counts: w.unsent})
		w.control.WriteSums(ctx, write)
	} else {
		w.inOwnRow = w.inOwnRow.Plus(w.unsent, 1)
		key := intervalKey(seriesPrefix, w.interval) + "/" + w.member
		_ = w.control.Publish(ctx, control.Report{Key: key, Time: stamp, Value: encode(Tally{Counts: w.inOwnRow})})
	}
	w.unsent = Counts{}
}

// Point is what all members observed about all tenants in one interval.
type Point struct {
	Time time.Time
	Counts
}

// Series returns the intervals since a time, oldest first. An interval is 120 polls: by default a minute.
func Series(ctx context.Context, c *control.Control, since time.Time) ([]Point, error) {
	sums := map[int64]*Tally{}
	at := func(key string) (*Tally, error) {
		_, rest, _ := strings.Cut(key, "/")
		digits, _, _ := strings.Cut(rest, "/")
		unix, err := strconv.ParseInt(digits, 10, 64)
		if sums[unix] == nil {
			sums[unix] = &Tally{}
		}
		return sums[unix], err
	}
	from := func(prefix string) row.Range {
		return row.Range{Start: intervalKey(prefix, since), End: row.Prefix(prefix).End}
	}
	addReport := func(r control.Report) error {
		sum, errKey := at(r.Key)
		t, errValue := decode(r.Value)
		sum.Counts = sum.Plus(t.Counts, 1)
		return inRow(r.Key, cmp.Or(errKey, errValue))
	}
	addSum := func(cell control.Sum) error {
		sum, err := at(cell.Key)
		return inRow(cell.Key, cmp.Or(err, sum.enter(cell.Column, cell)))
	}
	err := c.Sums(ctx, control.SumQuery{Keys: from(summedSeriesPrefix)}, addSum)
	for _, prefix := range []string{sharedSeriesPrefix, seriesPrefix} {
		if err == nil {
			err = c.Reports(ctx, control.ReportQuery{Keys: from(prefix)}, addReport)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the proxies' evidence over time: %w", err)
	}
	var points []Point
	for _, unix := range slices.Sorted(maps.Keys(sums)) {
		points = append(points, Point{Time: time.Unix(unix, 0).UTC(), Counts: sums[unix].Counts})
	}
	return points, nil
}

// inRow names the row that err, if there is one, concerns.
func inRow(key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", key, err)
}
