package layout_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// eventRows returns rows of n cells, each a JSON event of about 100 bytes. They differ, so that the
// branch predictor cannot learn one.
func eventRows(n int) []row.Row {
	g, rows := generator{rand.New(rand.NewPCG(1, 2))}, make([]row.Row, 256)
	for i := range rows {
		rows[i].Key = fmt.Sprintf("acme#user-%05d#2026-01", i)
		for j := range n {
			rows[i].Cells = append(rows[i].Cells, row.Cell{
				Family: "d", Qualifier: fmt.Appendf(nil, "event-%02d", j), Timestamp: 1767225600000000 + g.Int64N(1e6)*1000,
				Value: fmt.Appendf(nil, `{"page":"/%s/%d","country":%q,"clicks":%d,"seconds":%d,"session":"%08x"}`,
					pick(g, "home", "pricing", "docs"), g.IntN(500),
					pick(g, "US", "DE", "JP"), g.IntN(100), g.IntN(10000), g.Uint32()),
			})
		}
	}
	return rows
}

func BenchmarkPack(b *testing.B) {
	m := newMapping(b, packSpec).Newest()
	for _, n := range []int{2, 10, 50} {
		rows, slot := eventRows(n), layout.Slot{Column: "2026-01"}
		var stored, dst []row.Cell
		var plain, packed int
		for _, r := range rows {
			stored, _ = m.Encode(stored, slot, r)
			plain, packed = plain+r.Size(), packed+len(stored[len(stored)-1].Value)
		}
		b.Run(fmt.Sprintf("Encode/%dB", plain/len(rows)), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				dst, _ = m.Encode(dst[:0], slot, rows[i%len(rows)])
			}
			b.ReportMetric(float64(packed)/float64(plain), "size")
		})
		b.Run(fmt.Sprintf("Decode/%dB", plain/len(rows)), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i = (i + 1) % len(rows) {
				dst, _ = m.Decode(dst[:0], rows[i].Key, stored[i:i+1])
			}
		})
	}
}

func BenchmarkKeys(b *testing.B) {
	const key = "acme#user-00042#2026-01"
	user := row.Prefix("acme#user-00042#")
	for _, c := range [][2]string{{"same", ""}, {"pack", packSpec.TargetKey}, {"salted", "{hash(user)%8}#" + periods}} {
		k := newKeys(b, periods, c[1])
		slot, _ := k.Locate(key)
		run := func(method string, f func()) {
			b.Run(c[0]+"/"+method, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f()
				}
			})
		}
		run("Locate", func() { _, _ = k.Locate(key) })
		run("Source", func() { _, _ = k.Source(slot) })
		run("Cover", func() { _, _ = k.Cover(user) })
	}
}
