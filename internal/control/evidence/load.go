package evidence

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Each member has one row with a column per tenant, which outlives it, and a row for each interval of
// the series. The first release kept one row for each interval, with a column for each member.
const (
	tallyPrefix        = "evidence/"
	seriesPrefix       = "trend/"
	sharedSeriesPrefix = "series/"
	tenantColumn       = "t:" // then the tenant
	// tableColumn holds what concerns no one tenant, such as a scan across several.
	tableColumn = "table"
)

func columnOf(logged string) string { return tenantColumn + logged }

func intervalKey(prefix string, t time.Time) string { return fmt.Sprintf("%s%012d", prefix, t.Unix()) }

// excludedMemory is how long after its last use of excluded data a proxy's counts of that are shown.
const excludedMemory = 24 * time.Hour

// Totals is the sum of all members' evidence at one state of the log.
type Totals struct {
	now     time.Time
	state   *log.State
	loading sync.Mutex // guards tallies, which do not change once Load has returned
	tallies map[string]Tally
}

// Load gathers the evidence about the given tenants, or about all if there are none.
func Load(ctx context.Context, c *control.Control, state *log.State, names []string) (*Totals, error) {
	q := control.ReportQuery{Keys: row.Prefix(tallyPrefix)}
	if len(names) > 0 {
		q.Columns = []string{tableColumn, columnOf(tenants.Everyone)}
		seen := map[string]bool{tenants.Everyone: true}
		for _, name := range names {
			if logged := state.LoggedAs(name); !seen[logged] {
				seen[logged] = true
				q.Columns = append(q.Columns, columnOf(logged))
			}
		}
	}
	b := &Totals{state: state, now: c.Config().Now(), tallies: map[string]Tally{}}
	// Decoding takes far longer than reading, so it is spread over the cores.
	var decoders errgroup.Group
	decoders.SetLimit(runtime.GOMAXPROCS(0))
	var batch []control.Report
	start := func(reports []control.Report) { decoders.Go(func() error { return b.enter(reports) }) }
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
		return nil, fmt.Errorf("read the proxies' evidence: %w", err)
	}
	return b, nil
}

func (b *Totals) enter(reports []control.Report) error {
	for _, r := range reports {
		t, err := decode(r.Value)
		if err != nil {
			return fmt.Errorf("%s: %w", r.Key, err)
		}
		if logged, ok := strings.CutPrefix(r.Column, tenantColumn); ok && t.Window != b.state.Of(logged).ShadowSeq {
			t.Counts = Counts{}
		}
		if b.now.Sub(t.ExcludedAt) > excludedMemory {
			t.ExcludedReads = 0
			t.ExcludedWrites = 0
		}
		b.loading.Lock()
		if sum, ok := b.tallies[r.Column]; ok {
			t = add(sum, t)
		}
		b.tallies[r.Column] = t
		b.loading.Unlock()
	}
	return nil
}

func add(a, b Tally) Tally {
	a.Counts = a.Plus(b.Counts, 1)
	a.ExcludedReads += b.ExcludedReads
	a.ExcludedWrites += b.ExcludedWrites
	a.StopWrite = a.StopWrite.Plus(b.StopWrite)
	if b.Unservable.Seq > a.Unservable.Seq {
		a.Unservable = b.Unservable
	}
	a.AddStuck(b.Stuck...)
	if b.Stray.Seq > a.Stray.Seq {
		a.Stray = b.Stray
	}
	return a
}

// Table returns what was observed about no one tenant.
func (b *Totals) Table() Tally { return b.tallies[tableColumn] }

// Own returns a tenant's counts without those that it inherits from [tenants.Everyone], which go on
// growing after the two have parted.
func (b *Totals) Own(tenant string) Counts {
	counts := b.tallies[columnOf(b.state.LoggedAs(tenant))].Counts
	if b.state.Of(tenant).Swept {
		counts.Unswept = 0
	}
	return counts
}

// Of returns what counts for a tenant now. Like its proofs, a tenant inherits what was seen while
// it followed [tenants.Everyone]; and a scan across tenants that cannot be served counts for all.
func (b *Totals) Of(tenant string) Tally {
	standing := b.state.Of(tenant)
	t := b.tallies[columnOf(b.state.LoggedAs(tenant))]
	if standing.NamedSeq > standing.VerifySeq && standing.VerifySeq > 0 {
		inherited := b.tallies[columnOf(tenants.Everyone)]
		if standing.ShadowSeq != b.state.Of(tenants.Everyone).ShadowSeq {
			inherited.Counts = Counts{}
		}
		inherited.Requests = 0
		inherited.Failures = 0
		inherited.StopWrite = Traffic{}
		t = add(t, inherited)
	}
	if all := b.Table().Unservable; all.Seq > t.Unservable.Seq {
		t.Unservable = all
	}
	if standing.VerifySeq == 0 || t.Unservable.Seq < standing.VerifySeq {
		t.Unservable = Incident{}
	}
	// A sweep that began later and gave its proof has synced whatever was stuck.
	t.Stuck = slices.DeleteFunc(slices.Clone(t.Stuck), func(r StuckRow) bool {
		return standing.VerifySeq == 0 || r.Seq < max(standing.VerifySeq, standing.SweptUnder)
	})
	t.Window = standing.ShadowSeq
	if standing.Swept {
		t.Unswept = 0
	}
	return t
}

// Point is what all members observed about all tenants in one interval.
type Point struct {
	Time time.Time
	Counts
}

// Series returns the intervals since a time, oldest first. An interval is 120 polls: by default a
// minute.
func Series(ctx context.Context, c *control.Control, since time.Time) ([]Point, error) {
	sums := map[int64]Counts{}
	for _, prefix := range []string{sharedSeriesPrefix, seriesPrefix} {
		q := control.ReportQuery{Keys: row.Range{Start: intervalKey(prefix, since), End: row.Prefix(prefix).End}}
		err := c.Reports(ctx, q, func(r control.Report) error {
			digits, _, _ := strings.Cut(strings.TrimPrefix(r.Key, prefix), "/")
			unix, errKey := strconv.ParseInt(digits, 10, 64)
			t, errValue := decode(r.Value)
			if err := cmp.Or(errKey, errValue); err != nil {
				return fmt.Errorf("%s: %w", r.Key, err)
			}
			sums[unix] = sums[unix].Plus(t.Counts, 1)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("read the proxies' evidence over time: %w", err)
		}
	}
	var points []Point
	for _, unix := range slices.Sorted(maps.Keys(sums)) {
		points = append(points, Point{Time: time.Unix(unix, 0).UTC(), Counts: sums[unix]})
	}
	return points, nil
}
