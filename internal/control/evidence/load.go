package evidence

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// The names of subjects.
const (
	tenantColumn = "t:" // then the tenant
	// tableColumn holds what concerns no one tenant, such as a scan across several.
	tableColumn = "table"
)

func columnOf(logged string) string { return tenantColumn + logged }

// excludedMemory is how long after the last use of excluded data the counts of that are shown.
const excludedMemory = 24 * time.Hour

// rowsAtOnce is how many rows of sums are read side by side.
const rowsAtOnce = 8

// Totals is the sum of all members' evidence at one state of the log.
type Totals struct {
	now     time.Time
	state   *log.State
	tallies map[string]Tally // by subject
	// pools has the quiet tenants' reads, by the entry that took them to verify.
	pools map[int64]*Pool
}

func newTotals(c *control.Control, state *log.State) *Totals {
	return &Totals{state: state, now: c.Config().Now(), tallies: map[string]Tally{}, pools: map[int64]*Pool{}}
}

// Load gathers the evidence about the given tenants and those that went to verify with them, or about all if
// there are none.
func Load(ctx context.Context, c *control.Control, state *log.State, names []string) (*Totals, error) {
	b := newTotals(c, state)
	subjects := subjectsOf(state, withCohorts(state, names))
	carried, err := carriedOver(ctx, c, state)
	if err == nil && !carried {
		err = b.readOwnRows(ctx, c, subjects)
	}
	if err == nil && state.Protocol >= log.Protocol3 {
		err = b.readSums(ctx, c, subjects, carried)
	}
	if err != nil {
		return nil, err
	}
	b.pool()
	return b, nil
}

// withCohorts adds to names the tenants whose latency is judged together with theirs.
func withCohorts(state *log.State, names []string) []string {
	cohorts := map[int64]bool{}
	for _, name := range names {
		if s := state.Of(name); s.Rung < tenants.RungSwitchRead && s.VerifySeq > 0 {
			cohorts[s.VerifySeq] = true
		}
	}
	if len(cohorts) == 0 {
		return names
	}
	names = slices.Clone(names)
	for name, s := range state.All() {
		if cohorts[s.VerifySeq] {
			names = append(names, name)
		}
	}
	return names
}

// subjectsOf returns the subjects whose evidence counts for names. For no names it is nil, which stands for all.
func subjectsOf(state *log.State, names []string) []subject {
	if len(names) == 0 {
		return nil
	}
	subjects := []subject{subjectOf(tableColumn), subjectOf(columnOf(tenants.Everyone))}
	seen := map[string]bool{tenants.Everyone: true}
	for _, name := range names {
		if logged := state.LoggedAs(name); !seen[logged] {
			seen[logged] = true
			subjects = append(subjects, subjectOf(columnOf(logged)))
		}
	}
	return subjects
}

// readSums adds the sums of subjects, or of all if there are none. What was carried over counts only if carried
// is set, as the members' own rows have been read otherwise.
func (b *Totals) readSums(ctx context.Context, c *control.Control, subjects []subject, carried bool) error {
	queries := map[int]control.SumQuery{}
	for _, s := range subjects {
		i := s.id.row()
		columns := append(queries[i].Columns, row.Prefix(s.prefix()))
		queries[i] = control.SumQuery{Keys: row.Point(sumsKey(i)), Columns: columns}
	}
	if len(subjects) == 0 {
		queries[0] = control.SumQuery{Keys: row.Prefix(sumsPrefix), Columns: []row.Range{row.Prefix(tallyColumns)}}
	}
	var entering sync.Mutex
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(rowsAtOnce)
	for _, q := range queries {
		readers.Go(func() error {
			found, err := b.querySums(ctx, c, q, carried)
			entering.Lock()
			defer entering.Unlock()
			for name, t := range found {
				b.enter(name, *t)
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return fmt.Errorf("read the proxies' evidence: %w", err)
	}
	return nil
}

func (b *Totals) querySums(
	ctx context.Context, c *control.Control, q control.SumQuery, carried bool,
) (map[string]*Tally, error) {
	found := map[string]*Tally{}
	err := c.Sums(ctx, q, func(cell control.Sum) error {
		if !strings.HasPrefix(cell.Column, tallyColumns) {
			return nil
		}
		name, field, err := splitColumn(cell.Column)
		if err != nil || (field[0] == carriedField && !carried) {
			return inRow(cell.Key, err)
		}
		if found[name] == nil {
			found[name] = &Tally{Window: b.window(name)}
		}
		return inRow(cell.Key, found[name].enter(field, cell))
	})
	return found, err
}

// window returns the window whose counts stand for a subject.
func (b *Totals) window(name string) int64 {
	if logged, isTenant := strings.CutPrefix(name, tenantColumn); isTenant {
		return b.state.Of(logged).ShadowSeq
	}
	return 0
}

// enter adds as much of a subject's tally as still counts.
func (b *Totals) enter(name string, t Tally) {
	t = t.in(b.window(name))
	if b.now.Sub(t.ExcludedAt) > excludedMemory {
		t.ExcludedReads = 0
		t.ExcludedWrites = 0
	}
	if sum, ok := b.tallies[name]; ok {
		t = add(sum, t)
	}
	b.tallies[name] = t
}

func (b *Totals) pool() {
	for name, s := range b.state.All() {
		if b.pools[s.VerifySeq] == nil {
			b.pools[s.VerifySeq] = &Pool{}
		}
		b.pools[s.VerifySeq].Add(b.tallies[columnOf(name)].Counts)
	}
}

// Latency judges a tenant's timed reads. A quiet one's are judged together with those of the quiet tenants that
// went to verify with it, so that the verdict does not depend on who is moved along with it now.
func (b *Totals) Latency(tenant string, limit float64) Latency {
	return b.pools[b.state.Of(tenant).VerifySeq].Judge(b.Of(tenant).Counts, limit)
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
	// A row that is still crowded is soon noted again.
	if t.Crowded.Seq < max(standing.VerifySeq, standing.SweptUnder) {
		t.Crowded = Incident{}
	}
	t.Window = standing.ShadowSeq
	if standing.Swept {
		t.Unswept = 0
	}
	return t
}
