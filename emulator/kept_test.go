//nolint:staticcheck // AdminClient's deprecated methods are what most applications call.
package emulator_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"cloud.google.com/go/bigtable"
)

// A change of families makes the emulator read its wide rows from the store again, which must give the same.
func TestAWideRowOfSumsFollowsEveryWrite(t *testing.T) {
	f := inMemory(t)
	f.addAggregate("n", bigtable.SumAggregator{})
	f.put("a narrow row", "a q 1 x")
	read := func() (rows []bigtable.Row) {
		f.ok(f.table.ReadRows(f.ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
			rows = append(rows, r)
			return true
		}))
		return rows
	}
	random := rand.New(rand.NewPCG(1, 1))
	var total int64
	for round := range 12 {
		for range 20 {
			m := bigtable.NewMutation()
			m.AddIntToCell("n", "", 0, 3)
			total += 3
			for range 20 {
				column, at := fmt.Sprint(random.IntN(100)), bigtable.Timestamp(1000*random.IntN(3))
				switch random.IntN(6) {
				case 0:
					m.Set([]string{"a", "b"}[random.IntN(2)], column, at, []byte{byte(round)})
				case 1:
					m.DeleteTimestampRange("n", column, at, at+1000)
				default:
					m.AddIntToCell("n", column, at, random.Int64N(9))
				}
			}
			f.ok(f.table.Apply(f.ctx, "wide", m))
		}
		f.equal(f.integer("wide", "n"), total)
		last := bigtable.NewMutation()
		switch round % 4 {
		case 0:
			last.DeleteCellsInFamily("a")
			f.ok(f.table.Apply(f.ctx, "wide", last))
		case 1:
			last.DeleteRow()
			f.ok(f.table.Apply(f.ctx, "wide", last))
			total = 0
		case 2:
			f.ok(f.admin.DropRowRange(f.ctx, "t", "wi"))
			total = 0
		}
		kept := read()
		f.ok(f.admin.CreateColumnFamily(f.ctx, "t", fmt.Sprint("extra", round)))
		f.equal(kept, read())
	}
}

func TestAPredicateOnAWideRowSeesEveryWrite(t *testing.T) {
	f := inMemory(t)
	wide := bigtable.NewMutation()
	for i := range 100 {
		wide.Set("a", fmt.Sprint(i), 0, nil)
	}
	f.ok(f.table.Apply(f.ctx, "wide", wide))
	set, unset := bigtable.NewMutation(), bigtable.NewMutation()
	set.Set("b", "flag", 0, nil)
	unset.DeleteCellsInColumn("b", "flag")
	toggle := func() (wasSet bool) {
		m := bigtable.NewCondMutation(bigtable.ColumnFilter("flag"), unset, set)
		f.ok(f.table.Apply(f.ctx, "wide", m, bigtable.GetCondMutationResult(&wasSet)))
		return wasSet
	}
	f.equal([]bool{toggle(), toggle(), toggle()}, []bool{false, true, false})
	f.ok(f.table.Apply(f.ctx, "wide", unset))
	f.equal(toggle(), false)
	f.ok(f.admin.DropAllRows(f.ctx, "t"))
	f.equal(toggle(), false)
}
