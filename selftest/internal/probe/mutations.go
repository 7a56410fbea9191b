package probe

import (
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// deletes are the ways to delete the column d:c.
var deletes = []struct {
	of       string
	mutation *pb.Mutation
}{
	{"row", bt.DeleteRow()},
	{"family", bt.DeleteFamily(dataFamily)},
	{"column", bt.DeleteColumn(dataFamily, []byte("c"), 0, 0)},
}

func mutationOrder(t *trial) {
	for _, del := range deletes {
		muts := list(set("c", 3000, "old"), del.mutation, set("c", 1000, "first"), set("c", 1000, "last"))
		when := fmt.Sprintf("after a set, a delete of the %s and two sets", del.of)
		t.write(del.of, muts...)
		t.expect(when, del.of, "d:c@1000=last")
		t.writeIf(del.of+"-if", anyToken, nil, muts)
		t.expect(when+" in a conditional write", del.of+"-if", "d:c@1000=last")
	}
}

func writeAfterDelete(t *trial) {
	for _, del := range deletes {
		t.write(del.of, set("c", 5000, "old"))
		t.write(del.of, del.mutation)
		t.write(del.of, set("c", 1000, "new"))
		t.expect(fmt.Sprintf("after a delete of the %s and a write", del.of), del.of, "d:c@1000=new")
	}
}

func rangeDeletes(t *trial) {
	t.write("row", set("c", 0, "x"), set("c", 1000, "x"), set("c", 2000, "x"), set("c", 3000, "x"))
	t.write("row", bt.DeleteColumn(dataFamily, []byte("c"), 1000, 2000))
	t.expect("after a delete from 1000 to 2000", "row", "d:c@3000=x", "d:c@2000=x", "d:c@0=x")
	t.write("row", bt.DeleteColumn(dataFamily, []byte("c"), 2000, 0))
	t.expect("after a delete from 2000 on", "row", "d:c@0=x")
}

func emptyRows(t *trial) {
	t.write("row", setMeta("i1", "x"))
	t.write("row", bt.DeleteColumn(metaFamily, []byte("i1"), 0, 0))
	if rows := t.scan(bt.Read{Ranges: t.all()}); len(rows) > 0 {
		t.failf("a scan returned a row whose only cell had been deleted")
	}
	if t.writeIf("row", nil, nil, list(set("c", 0, ""))) {
		t.failf("a conditional write found a row whose only cell had been deleted")
	}
	if !t.writeIf("row", nil, nil, list(set("c", 0, ""))) {
		t.failf("a conditional write missed a row whose only cell is empty")
	}
}

func timestampZero(t *trial) {
	t.write("row", setMeta("t", "old"))
	t.write("row", setMeta("t", "new"))
	t.expect("after two writes at timestamp 0", "row", "_btm:t@0=new")
	if t.writeIf("row", tokenIs("old"), list(setMeta("t", "stale")), nil) {
		t.failf("a predicate matched a value that had been overwritten")
	}
}

func aggregateCopy(t *trial) {
	for _, family := range []struct {
		name string
		want int64
	}{{sumFamily, 12}, {maxFamily, 7}} {
		source, target := family.name+"-source", family.name+"-target"
		t.write(source, add(family.name, 7))
		t.write(source, add(family.name, 5))
		t.write(target, add(family.name, 100))
		cells := t.read(source, nil)
		if got := counter(cells); got != family.want {
			t.failf("the %s of 7 and 5 is %d", family.name, got)
			return
		}
		for range 2 {
			t.write(target, bt.DeleteFamily(family.name), bt.Merge(cells[0]))
			t.expect("after a copy of a "+family.name, target, show(cells)...)
		}
	}
}

func add(family string, n int64) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_AddToCell_{AddToCell: &pb.Mutation_AddToCell{
		FamilyName:      family,
		ColumnQualifier: &pb.Value{Kind: &pb.Value_RawValue{RawValue: []byte("c")}},
		Timestamp:       &pb.Value{Kind: &pb.Value_RawTimestampMicros{RawTimestampMicros: 1000}},
		Input:           &pb.Value{Kind: &pb.Value_IntValue{IntValue: n}},
	}}}
}
