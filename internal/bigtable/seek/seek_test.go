package seek_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/seek"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

func source(b *testbed.Bed, keys []string) *bt.Table {
	conn, err := bt.Dial(b.Ctx, b.Config, b.Config.Source, bt.Data)
	b.Must(err)
	b.T.Cleanup(func() { _ = conn.Close() })
	table := bt.NewTable(conn, b.Config.Source.Name(), "")
	batch := table.NewBatch()
	for _, key := range keys {
		batch.SetCells(key, []row.Cell{{Family: "d", Qualifier: []byte("c"), Timestamp: 1000}})
	}
	if errs := batch.Send(b.Ctx); errs != nil {
		b.T.Fatal(errs)
	}
	return table
}

// The keys are made of few bytes, so that they meet each other's bounds in every way.
func TestNoKeyOfATenantIsLeftOutWhateverTheTableHolds(t *testing.T) {
	const alphabet = "a#$\x00\xff"
	for seed, template := range []string{
		"{h}#{tenant}#{u}", "{h:1}{tenant}#{u}", "a{h:1}#{tenant:1}{u}", "{h}##{tenant}##{u}", "{h}#{r}${tenant}",
		`{h}\xff{tenant}\xff{u}#`, "{hash(u)%2}{tenant}#{u}", "a{tenant}", "{tenant}#{u}",
	} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		keys := make([]string, 5000)
		for i := range keys {
			key := make([]byte, 1+random.IntN(6))
			for j := range key {
				key[j] = alphabet[random.IntN(len(alphabet))]
			}
			keys[i] = string(key)
			if strings.Contains(template, "hash") && i%2 == 0 {
				keys[i] = "0" + keys[i]
			}
		}
		resolver, _ := tenants.NewResolver(template)
		testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
			// Most keys are not in the table, as if they came later.
			stored := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
				_, fits := resolver.Of(key)
				return !fits
			})
			table := source(b, slices.Concat(stored[:4], keys[:2]))
			ranges, err := seek.New(template, []string{"a", "\xff"}).Whole(b.Ctx, table, bt.ReadOptions{})
			b.Must(err)
			wanted, leftOut := 0, 0
			for _, key := range keys {
				tenant, ok := resolver.Of(key)
				if !ok {
					tenant, ok = resolver.OfPrefix(key)
				}
				ours, kept := ok && (tenant == "a" || tenant == "\xff"), row.Covers(ranges, key)
				if ours && !kept {
					t.Fatalf("%s: %q is left out of %q", template, key, ranges)
				}
				if ours {
					wanted++
				} else if !kept {
					leftOut++
				}
			}
			if wanted == 0 || leftOut == 0 {
				t.Errorf("%s: %d keys were wanted and %d left out, which shows nothing", template, wanted, leftOut)
			}
		})
	}
}

func TestSeekingStopsWhereItDoesNotPay(t *testing.T) {
	for _, c := range []struct {
		prefixes, rowsEach int
		crowded            bool
	}{{100, 1, true}, {100, 12, true}, {100, 20, false}, {1100, 14, true}} {
		var keys []string
		for i := range c.prefixes * c.rowsEach {
			keys = append(keys, fmt.Sprintf("%04d#other#%d", i%c.prefixes, i))
		}
		testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
			table, seeker := source(b, keys), seek.New("{h}#{tenant}#{u}", []string{"acme"})
			step := seek.Step{Rest: seeker.Bounds()}
			for len(step.Rest) > 0 && !step.Crowded {
				var err error
				step, err = seeker.Narrow(b.Ctx, table, bt.ReadOptions{}, step.Rest)
				b.Must(err)
			}
			density, err := seeker.Survey(b.Ctx, table, bt.ReadOptions{}, []string{""})
			b.Must(err)
			if foreseen := density.Scanned(float64(len(keys)), 1) == 1; step.Crowded != c.crowded || foreseen != c.crowded {
				t.Errorf("%+v: crowded is %t, and a survey says %t", c, step.Crowded, foreseen)
			}
		})
	}
}

func TestSkips(t *testing.T) {
	seeker := seek.New("{h}#{tenant}#{u}", []string{"b", "d"})
	for r, want := range map[row.Range]bool{
		{Start: "1#a#1", End: "1#a#9"}: true, {Start: "1#c#1", End: "1#d#"}: true, {Start: "1#e#", End: "1#f#"}: true,
		{Start: "1#a#1", End: "1#c#1"}: false, {Start: "1#b#1", End: "1#b#2"}: false,
		{Start: "1#e#", End: "2#a#"}: false, {Start: "1#e#"}: false, {End: "1#a#"}: false,
	} {
		if seeker.Skips(r) != want {
			t.Errorf("Skips(%q) = %t", r, !want)
		}
	}
}
