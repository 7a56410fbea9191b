package conformance

import (
	"math/rand/v2"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/cespare/xxhash/v2"
)

// generator makes random requests. It draws from small sets, so that they meet in the same cells. A
// request has at most one mistake, as the service does not say which of two it reports.
type generator struct {
	*rand.Rand
	traits
	// mistakes counts the mistakes that it has put into requests.
	mistakes int
}

// traits say what table the requests are for.
type traits struct {
	// fields are the values of the key's three fields, which are joined by "#".
	fields [3][]string
	// tenantAt is the field that holds the tenant, or -1.
	tenantAt int

	aggregates bool // the table has sum and max families
	gc         bool // it has GC rules
	excludes   bool // the migration leaves out some data
	// live keeps to requests that two real tables must answer alike, and that shut no gate.
	live bool
}

// newGenerator returns a generator that uses a few values of each field.
func newGenerator(seed uint64, name string, t traits) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, xxhash.Sum64String(name))), traits: t}
	for i, values := range t.fields {
		// The first two sort differently with the separator after them. Of the rest, one or two will do.
		rest := slices.Clone(values[2:])
		g.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		g.fields[i] = append(values[:2:2], rest[0])
		if i == max(t.tenantAt, 0) || t.excludes {
			g.fields[i] = append(g.fields[i], rest[1])
		}
	}
	return g
}

// nasty has values whose order changes with the text after them ("a" and "a!"), the lowest and the
// highest byte, empty fields, and a last field that holds the separator.
var nasty = [3][]string{
	{"a", "a!", "b", "", "\xff", "a\x00"},
	{"u", "u!", "", "\xff\xff", "tmp"},
	{"1", "1\x00", "", "2#x", "\xff"},
}

// The aggregate families of a table that has them, over 64-bit integers.
const (
	SumFamily = "sum"
	MaxFamily = "max"
)

// PlainFamilies returns the families that every table must have.
func PlainFamilies() []string { return []string{"d", "e", "Z", "_btm2", "_bt"} }

const hiddenFamily = "_btm"

var (
	qualifiers = []string{"a", "a", "b", "", "\xff\x00", "t"}
	values     = []string{
		"", "x", "xy", "\x00\xff\n", "\x00\x00\x00\x00\x00\x00\x00\x07",
		`{"name":"ann","logins":3}`, `{"verified":false,"tags":["a","b"]}`, `{"unknown": 1}`,
	}
	// The first three are decades old, and the others an hour before virtual time starts.
	timestamps = []int64{0, 1000, 2000, 946681200000000, 946681200001000}
)

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// family returns one of the table's plain families. Their names lie on both sides of the hidden one.
func (g *generator) family() string {
	if g.excludes && g.oneIn(5) {
		return "old"
	}
	return pick(g, "d", "d", "d", "e", "Z", "_btm2", "_bt")
}

// fitting returns a key that fits the template.
func (g *generator) fitting() string {
	return pick(g, g.fields[0]...) + "#" + pick(g, g.fields[1]...) + "#" + pick(g, g.fields[2]...)
}

// allKeys returns every key that fitting can.
func (g *generator) allKeys() (keys [][]byte) {
	for _, first := range g.fields[0] {
		for _, second := range g.fields[1] {
			for _, third := range g.fields[2] {
				keys = append(keys, []byte(first+"#"+second+"#"+third))
			}
		}
	}
	return keys
}

// unfit returns a key with too few fields. With two, it is a stray among the first field's rows.
func (g *generator) unfit() string {
	if g.oneIn(2) {
		return pick(g, "a", "a!", "zz", "\x00btmigrate", "\xff")
	}
	return pick(g, g.fields[0]...) + "#" + pick(g, "", "u", "settings")
}

func (g *generator) key() string {
	if g.oneIn(25) {
		return g.unfit()
	}
	return g.fitting()
}

// bound returns a key, or something close to one.
func (g *generator) bound() string {
	key := g.key()
	switch g.IntN(4) {
	case 0:
		return key[:1+g.IntN(len(key))]
	case 1:
		return key + pick(g, "\x00", "\xff", "#")
	}
	return key
}

// successor returns the first key past all those with the prefix, or "" if there is none.
func successor(prefix string) string {
	end := []byte(prefix)
	for len(end) > 0 && end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	if len(end) > 0 {
		end[len(end)-1]++
	}
	return string(end)
}

func (g *generator) rowRange() *pb.RowRange {
	start, end := g.bound(), g.bound()
	switch fields := strings.SplitAfter(g.fitting(), "#"); g.IntN(4) {
	case 0: // one tenant, or one user
		start = strings.Join(fields[:1+g.IntN(2)], "")
		end = successor(start)
	case 1: // within one user
		start = fields[0] + fields[1] + pick(g, g.fields[2]...)
		end = fields[0] + fields[1] + pick(g, g.fields[2]...)
	}
	if start > end && end != "" {
		start, end = end, start
	}
	r := &pb.RowRange{}
	switch g.IntN(8) {
	case 0:
	case 1, 2:
		r.StartKey = &pb.RowRange_StartKeyOpen{StartKeyOpen: []byte(start)}
	default:
		r.StartKey = &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte(start)}
	}
	switch g.IntN(8) {
	case 0:
	case 1, 2:
		r.EndKey = &pb.RowRange_EndKeyClosed{EndKeyClosed: []byte(end)}
	default:
		r.EndKey = &pb.RowRange_EndKeyOpen{EndKeyOpen: []byte(end)}
	}
	return r
}

func (g *generator) rowSet() *pb.RowSet {
	var keys, ranges int
	switch g.IntN(12) {
	case 0:
		return pick(g, nil, &pb.RowSet{})
	case 1, 2, 3:
		keys = 1
	case 4, 5:
		keys = pick(g, 2, 5, 20, 300)
	case 6, 7:
		keys = g.IntN(4)
		ranges = 1 + g.IntN(3)
	default:
		ranges = 1
	}
	set := &pb.RowSet{}
	for i := range keys {
		key := g.key()
		if i > 100 { // absent rows, so that the list takes more than one lookup
			key += string([]byte{byte(i)})
		}
		set.RowKeys = append(set.RowKeys, []byte(key))
	}
	for range ranges {
		set.RowRanges = append(set.RowRanges, g.rowRange())
	}
	return set
}

func (g *generator) read() *pb.ReadRowsRequest {
	req := &pb.ReadRowsRequest{Rows: g.rowSet(), Reversed: g.oneIn(3), RowsLimit: pick[int64](g, 0, 0, 0, 1, 2, 7)}
	mistaken := g.oneIn(20)
	req.Filter = g.anyFilter()
	if !mistaken {
		return req
	}
	g.mistakes++
	switch g.IntN(6) {
	case 0:
		req.RowsLimit = -1
	case 1:
		req.Rows = &pb.RowSet{RowKeys: [][]byte{[]byte(g.key()), []byte(g.badKey())}}
	case 2:
		req.Rows = &pb.RowSet{RowRanges: []*pb.RowRange{{
			StartKey: &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte("a#u#2")},
			EndKey:   &pb.RowRange_EndKeyOpen{EndKeyOpen: []byte("a#u#1")},
		}}}
	default:
		req.Filter = g.badFilter()
	}
	return req
}

func (g *generator) badKey() string { return pick(g, "", g.fitting()+strings.Repeat("k", 4096)) }
