package layout_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// The alphabet holds both extremes, and the neighbours on each side of the usual terminator.
const alphabet = "\x00\"#$a\xff"

type generator struct{ *rand.Rand }

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) word(n int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = alphabet[g.IntN(len(alphabet))]
	}
	return string(b)
}

func (g generator) template(fields []string) string {
	text := pick(g, "", "", "", "#", "a", `\xff`)
	for i, name := range fields {
		after := pick(g, "#", "#", "#", "#", "#", "#", "##", "#a", "$", `\x00`, `\xff`)
		if g.IntN(6) == 0 && !strings.HasPrefix(name, "hash") {
			name, after = name+pick(g, ":1", ":2"), pick(g, "", after)
		}
		if i == len(fields)-1 && g.IntN(3) > 0 {
			after = ""
		}
		text += "{" + name + "}" + after
	}
	return text
}

// pair returns templates whose target may reorder, drop, reverse and salt the source's fields.
func (g generator) pair() (source, target string) {
	fields := []string{"a", "b", "c", "d"}[:1+g.IntN(4)]
	kept := slices.Clone(fields)
	if g.IntN(3) == 0 {
		g.Shuffle(len(kept), func(i, j int) { kept[i], kept[j] = kept[j], kept[i] })
	}
	if g.IntN(2) == 0 {
		kept = kept[:1+g.IntN(len(kept))]
	}
	hashed := strings.Join(slices.Compact([]string{pick(g, kept...), pick(g, kept...)}), ",")
	if i := g.IntN(5 * len(kept)); i < len(kept) {
		kept[i] = "reverse(" + kept[i] + ")"
	}
	if g.IntN(3) == 0 {
		kept = slices.Insert(kept, g.IntN(len(kept)+1), fmt.Sprintf("hash(%s)%%%d", hashed, pick(g, 2, 3, 11)))
	}
	return g.template(fields), g.template(kept)
}

// keys draws from few values for each field, so that many keys share their leading fields.
func (g generator) keys(tmpl *keys.Template) []string {
	out := []string{tmpl.Lead()}
	for _, p := range tmpl.Parts() {
		var longer []string
		stem := g.word(1)
		for _, value := range []string{"", stem, g.word(1), stem + g.word(1), stem + g.word(1), g.word(2), stem + g.word(2)} {
			for _, key := range out {
				if p.Width == 0 || p.Width == len(value) {
					longer = append(longer, key+value+p.After)
				}
			}
		}
		g.Shuffle(len(longer), func(i, j int) { longer[i], longer[j] = longer[j], longer[i] })
		out = longer[:min(len(longer), 150)]
	}
	slices.Sort(out)
	return slices.Compact(out)
}

func (g generator) sourceRange(all []string) row.Range {
	key := pick(g, all...)
	near := func(key string) string { return key[:g.IntN(len(key)+1)] + g.word(g.IntN(3)) }
	prefix := row.Prefix(key[:g.IntN(len(key)+1)])
	return pick(g, prefix, prefix, row.Point(key), row.Range{Start: near(key)}, row.Range{End: near(key)},
		row.Range{Start: near(key), End: near(key)}, row.Range{Start: near(key), End: near(pick(g, all...))},
		prefix.Intersect(row.After(key, false)), prefix.Intersect(row.After(key, true)))
}

type placed struct {
	key string
	layout.Slot
}

// place locates the keys that have a slot, checks the round trip, and sorts them in target order.
func place(k layout.Keys, all []string) ([]placed, error) {
	var table []placed
	for _, key := range all {
		slot, err := k.Locate(key)
		if err != nil {
			continue
		}
		if back, err := k.Source(slot); back != key {
			return nil, fmt.Errorf("key %q, slot %q reads back as %q, %w", key, slot, back, err)
		}
		table = append(table, placed{key, slot})
	}
	slices.SortFunc(table, func(a, b placed) int {
		return cmp.Or(cmp.Compare(a.Row, b.Row), cmp.Compare(a.Column, b.Column))
	})
	return table, nil
}

// checkCover reads the ranges from the table as a caller would. If tight, the ranges may also hold
// no row without a key of r, except a shared one at each end.
func checkCover(k layout.Keys, table []placed, r row.Range, ranges []row.Range, tight bool) error {
	reads := make([]int, len(table))
	for _, target := range ranges {
		last, needed := "", map[string]bool{}
		for i, p := range table {
			if !target.Contains(p.Row) {
				continue
			}
			reads[i]++
			needed[p.Row] = needed[p.Row] || r.Contains(p.key)
			if !r.Contains(p.key) {
				continue
			}
			if p.key <= last {
				return fmt.Errorf("%q comes after %q", p.key, last)
			}
			last = p.key
		}
		spare := 0
		if k.Shared() {
			spare = 2
		}
		for targetRow, ok := range needed {
			if !ok && tight {
				spare--
				if spare < 0 {
					return fmt.Errorf("row %q is read needlessly", targetRow)
				}
			}
		}
	}
	for i, p := range table {
		if reads[i] > 1 || (reads[i] == 0 && r.Contains(p.key)) {
			return fmt.Errorf("key %q in row %q is read %d times", p.key, p.Row, reads[i])
		}
	}
	return nil
}

func TestKeysAgainstBruteForce(t *testing.T) {
	var served, refused, junk int
	for seed := range uint64(3000) {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		source, target := g.pair()
		k, err := layout.NewKeys(source, target)
		if err != nil {
			continue // two different widths
		}
		tmpl, _ := keys.Parse(source)
		all := g.keys(tmpl)
		table, err := place(k, all)
		if err != nil {
			t.Fatalf("seed %d, %s -> %s: %v", seed, source, target, err)
		}
		if len(table) == 0 {
			continue
		}
		_, unordered := k.Cover(row.Range{})
		for range 40 {
			r := g.sourceRange(all)
			ranges, err := k.Cover(r)
			if errors.Is(err, layout.ErrUnordered) && unordered != nil && !r.IsPoint() {
				refused++
				continue
			}
			served++
			if err = cmp.Or(err, checkCover(k, table, r, ranges, unordered == nil)); err != nil {
				t.Fatalf("seed %d, %s -> %s: Cover(%q) = %q: %v", seed, source, target, r, ranges, err)
			}
			slot := pick(g, table...).Slot
			at := g.IntN(len(slot.Row))
			slot.Row = slot.Row[:at] + pick(g, "0", "1", g.word(g.IntN(3))) + slot.Row[at+1:]
			if k.Shared() {
				slot.Column += g.word(g.IntN(2))
			}
			if key, err := k.Source(slot); err != nil {
				junk++
			} else if back, err := k.Locate(key); back != slot {
				t.Fatalf("seed %d, %s -> %s: slot %q reads as %q, whose slot is %q, %v", seed, source, target, slot, key, back, err)
			}
		}
	}
	t.Logf("%d ranges served, %d refused; %d damaged slots refused", served, refused, junk)
	if served < refused || refused == 0 || junk == 0 {
		t.Error("the generator no longer reaches every outcome")
	}
}

const periods = "{tenant}#{user}#{period}"

func newKeys(t testing.TB, source, target string) layout.Keys {
	t.Helper()
	k, err := layout.NewKeys(source, target)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func between(start, end string) row.Range { return row.Range{Start: start, End: end} }

func TestCover(t *testing.T) {
	for _, c := range []struct {
		target string
		r      row.Range
		want   []row.Range
	}{
		{"", between("junk", "x"), []row.Range{between("junk", "x")}},
		{"{tenant}#{user}#", row.Range{}, []row.Range{{}}},
		{"{tenant}#{user}#", row.Prefix("t#"), []row.Range{row.Prefix("t#")}},
		{"{tenant}#{user}#", row.Prefix("t#a#"), []row.Range{row.Point("t#a#")}},
		{"{tenant}#{user}#", row.Point("t#a#1"), []row.Range{row.Point("t#a#")}},
		{"{tenant}#{user}#", row.Point("junk"), nil},
		{"{tenant}#{user}#", between("t#a#5", "t#c#"), []row.Range{between("t#a#", "t#c#")}},
		{"{tenant}#{user}#", between("t#a#5", "t#c#5"), []row.Range{between("t#a#", "t#c#\x00")}},
		{"{tenant}#{user}", row.Prefix("t#a#"), []row.Range{row.Point("t#a")}},
		{"{tenant}#v2#{user:2}{period}", row.Prefix("t#a"), []row.Range{row.Prefix("t#v2#a")}},
		{"{user}#{tenant}#{period}", between("t#a#1", "t#a#7"), []row.Range{between("a#t#1", "a#t#7")}},
		{"{tenant}#{period}#{user}", row.Point("t#a#1"), []row.Range{row.Point("t#1#a")}},
		{"{hash(user)%8}#" + periods, row.Prefix("t#a#"), []row.Range{row.Prefix("3#t#a#")}},
		{"{hash(user)%2}#" + periods, row.Prefix("t#"), []row.Range{row.Prefix("0#t#"), row.Prefix("1#t#")}},
		{"{tenant}#{user}#{hash(user)%8}{period}", row.Prefix("t#"), []row.Range{row.Prefix("t#")}},
	} {
		if got, err := newKeys(t, periods, c.target).Cover(c.r); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: Cover(%q) = %q, %v; want %q", c.target, c.r, got, err, c.want)
		}
	}
}

func TestCoverSaysWhichFieldsToFix(t *testing.T) {
	for _, c := range []struct{ source, target, prefix, want string }{
		{periods, "{tenant}#{user}", "t#", `{user} ends with the key but in the source key with "#", ` +
			`which sorts differently; a range must fix {tenant}, {user}`},
		{periods, "{user}#{tenant}#{period}", "", "{user} sorts before {tenant}; a range must fix {tenant}, {user}"},
		{periods, "{tenant}#{hash(user)%8}#{user}#", "", "the salt scatters the rows of each {tenant}; " +
			"a range must fix {tenant}"},
		{"{user}#{tenant}#{id}", "{tenant}#{user}#{id}", "u#", "the whole table would be scanned; " +
			"a range must fix {user}, {tenant}"},
		{"{user}#{tenant}", "{tenant}#{user}", "u#", "name single rows"},
	} {
		_, err := newKeys(t, c.source, c.target).Cover(row.Prefix(c.prefix))
		if !errors.Is(err, layout.ErrUnordered) || !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%s: %v, want %q", c.target, err, c.want)
		}
	}
}

func TestTheRangesOfTheDocumentedTargetKeys(t *testing.T) {
	const refused = 0
	for target, want := range map[string][3]int{
		"{hash(user)%8}#{tenant}#{user}#{period}": {8, 8, 1},
		"{tenant}#{hash(user)%8}#{user}#{period}": {refused, 8, 1},
		"{user}#{tenant}#{period}":                {refused, refused, 1},
		"{tenant}#{period}#{user}":                {refused, refused, refused},
		"{tenant}#{period:7}#{user}":              {refused, refused, 1},
		"{tenant}#{user}#":                        {1, 1, 1},
		"{tenant}#{user}":                         {refused, refused, 1},
	} {
		for i, prefix := range []string{"", "t#", "t#u#"} {
			got, err := newKeys(t, periods, target).Cover(row.Prefix(prefix))
			if len(got) != want[i] || errors.Is(err, layout.ErrUnordered) != (want[i] == refused) {
				t.Errorf("%s, prefix %q: %d ranges, %v; want %d", target, prefix, len(got), err, want[i])
			}
		}
	}
}
