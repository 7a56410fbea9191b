package demo

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/row"
)

// The shape of the generated table.
const (
	// SourceKey and PackedKey are its key templates, before and after packing.
	SourceKey = "{tenant}#{user}#{period}"
	PackedKey = "{tenant}#{user}#"
	// Events is the family with a JSON cell for each thing that a user did, and Stats the one with
	// the period's totals.
	Events = "events"
	Stats  = "stats"
	// Periods is how many rows each user has: one for each month of a year.
	Periods = 12
)

// Families returns the table's column families.
func Families() map[string]bigtable.Family { return map[string]bigtable.Family{Events: {}, Stats: {}} }

// Data is a generated analytics table with a row for each user and month, of about 2 KB in 9 to 17
// cells. A row depends on nothing but the seed and its key.
type Data struct {
	Seed    uint64
	Tenants []string
	// Users is how many each tenant has.
	Users int
}

// Prefix returns what the keys of one user's rows start with. It is also that user's packed key.
func Prefix(tenant string, user int) string { return fmt.Sprintf("%s#u%06d#", tenant, user) }

func month(period int) time.Time {
	return time.Date(2025, time.Month(period+1), 1, 0, 0, 0, 0, time.UTC)
}

// Key returns the key of a user's row for a period, counted from 0.
func Key(tenant string, user, period int) string {
	return Prefix(tenant, user) + month(period).Format("2006-01")
}

// Rows yields every row, tenant by tenant.
func (d Data) Rows() iter.Seq[row.Row] {
	return func(yield func(row.Row) bool) {
		for _, tenant := range d.Tenants {
			for i := range d.Users * Periods {
				if !yield(d.Row(tenant, i/Periods, i%Periods)) {
					return
				}
			}
		}
	}
}

// Row returns one row, with its cells sorted.
func (d Data) Row(tenant string, user, period int) row.Row {
	r := row.Row{Key: Key(tenant, user, period)}
	rng := rand.New(rand.NewPCG(d.Seed, xxhash.Sum64String(r.Key)))
	v := newVisit(rng)
	at := month(period)
	sessions := 1
	spent := 0
	for range 5 + rng.IntN(9) {
		at = at.Add(time.Duration(1+rng.IntN(90_000)) * time.Millisecond)
		if rng.IntN(4) == 0 {
			v.session = rng.Uint64()
			sessions++
			at = at.Add(time.Duration(rng.IntN(48)) * time.Hour)
		}
		cell, duration := v.event(rng, at)
		r.Cells = append(r.Cells, cell)
		spent += duration
	}
	events := len(r.Cells)
	for name, value := range map[string]int{
		"events": events, "sessions": sessions, "active_ms": spent, "last_seen": int(at.Unix()),
	} {
		r.Cells = append(r.Cells, row.Cell{
			Family: Stats, Qualifier: []byte(name), Timestamp: at.UnixMicro(), Value: []byte(strconv.Itoa(value)),
		})
	}
	row.Sort(r.Cells)
	return r
}

var (
	eventTypes = []string{"page_view", "page_view", "page_view", "click", "click", "search", "form_submit", "export"}
	pages      = []string{
		"/home", "/dashboards", "/reports/revenue", "/reports/retention", "/projects", "/settings/team", "/billing/invoices",
	}
	devices = [][2]string{
		{"Chrome", "Windows"}, {"Chrome", "macOS"}, {"Safari", "iOS"}, {"Firefox", "Linux"}, {"Chrome", "Android"},
	}
	countries = []string{"US", "DE", "GB", "FR", "IN", "BR", "JP"}
)

func pick[T any](rng *rand.Rand, from []T) T { return from[rng.IntN(len(from))] }

// visit is what one user's events have in common.
type visit struct {
	session uint64
	device  [2]string
	country string
	release int
}

func newVisit(rng *rand.Rand) visit {
	return visit{session: rng.Uint64(), device: pick(rng, devices), country: pick(rng, countries), release: rng.IntN(40)}
}

// event returns a cell whose qualifier is the event's time in milliseconds, and the time it took.
func (v visit) event(rng *rand.Rand, at time.Time) (_ row.Cell, duration int) {
	duration = rng.IntN(30_000)
	value := fmt.Appendf(nil, `{"id":"%012x","type":%q,"page":%q,"session":"%016x","duration_ms":%d,`+
		`"context":{"browser":%q,"os":%q,"country":%q,"app_version":"4.%d.0"}}`,
		rng.Uint64()>>16, pick(rng, eventTypes), pick(rng, pages),
		v.session, duration, v.device[0], v.device[1], v.country, v.release)
	return row.Cell{Family: Events, Qualifier: strconv.AppendInt(nil,
		at.UnixMilli(), 10), Timestamp: at.UnixMicro(), Value: value}, duration
}

// Fill writes every row to a table that has the [Families].
func (d Data) Fill(ctx context.Context, table bigtable.TableAPI) error {
	const batch = 500
	var keys []string
	var muts []*bigtable.Mutation
	flush := func() error {
		errs, err := table.ApplyBulk(ctx, keys, muts)
		keys = nil
		muts = nil
		return errors.Join(append(errs, err)...)
	}
	for r := range d.Rows() {
		if len(keys) == batch {
			if err := flush(); err != nil {
				return err
			}
		}
		keys = append(keys, r.Key)
		muts = append(muts, setCells(r.Cells...))
	}
	if len(keys) == 0 {
		return nil
	}
	return flush()
}

func setCells(cells ...row.Cell) *bigtable.Mutation {
	mut := bigtable.NewMutation()
	for _, c := range cells {
		mut.Set(c.Family, string(c.Qualifier), bigtable.Timestamp(c.Timestamp), c.Value)
	}
	return mut
}

// Size is how much a table holds.
type Size struct {
	Rows int64 `json:"rows"`
	// Bytes is the sum of [row.Row.Size]. It knows nothing of the service's own compression.
	Bytes int64 `json:"bytes"`
}

// Measure reads a whole table. Given one with no proxy in between, it counts the meta cells too.
func Measure(ctx context.Context, table bigtable.TableAPI) (size Size, err error) {
	err = table.ReadRows(ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
		size.Rows++
		size.Bytes += int64(fromClient(r).Size())
		return true
	})
	return size, err
}

func fromClient(r bigtable.Row) row.Row {
	out := row.Row{Key: r.Key()}
	for family, items := range r {
		for _, item := range items {
			out.Cells = append(out.Cells, row.Cell{
				Family: family, Qualifier: []byte(item.Column[len(family)+1:]), Timestamp: int64(item.Timestamp), Value: item.Value,
			})
		}
	}
	row.Sort(out.Cells)
	return out
}
