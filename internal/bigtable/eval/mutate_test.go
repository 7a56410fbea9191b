package eval_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/row"
)

var (
	schema = row.Schema{Families: []row.Family{{Name: "a"}, {Name: "b"}, {Name: "sum", Aggregate: true}}}
	now    = time.UnixMicro(5_400)
)

func set(family, qualifier string, ts int64, value string) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
		FamilyName: family, ColumnQualifier: []byte(qualifier), TimestampMicros: ts, Value: []byte(value),
	}}}
}

func del(family, qualifier string, start, end int64) *pb.Mutation {
	return &pb.Mutation{Mutation: &pb.Mutation_DeleteFromColumn_{DeleteFromColumn: &pb.Mutation_DeleteFromColumn{
		FamilyName: family, ColumnQualifier: []byte(qualifier),
		TimeRange: &pb.TimestampRange{StartTimestampMicros: start, EndTimestampMicros: end},
	}}}
}

func mutation(t testing.TB, text string) *pb.Mutation { return parse(t, &pb.Mutation{}, text) }

func TestCheckMutations(t *testing.T) {
	const add = `add_to_cell {family_name: %q column_qualifier {raw_value: "q"} timestamp {%s} input {int_value: 1}}`
	for i, tc := range []struct {
		m    *pb.Mutation
		want codes.Code
	}{
		{set("a", "", 0, ""), codes.OK},
		{set("a", "q", -1, "v"), codes.OK},
		{del("sum", "q", 1000, 0), codes.OK},
		{mutation(t, fmt.Sprintf(add, "sum", "raw_timestamp_micros: 1000")), codes.OK},
		{set("c", "q", 0, "v"), codes.NotFound},
		{del("c", "q", 0, 0), codes.NotFound},
		{mutation(t, `delete_from_family {family_name: "c"}`), codes.NotFound},
		{mutation(t, `merge_to_cell {family_name: "c"}`), codes.NotFound},
		{nil, codes.InvalidArgument},
		{set("a", "q", 1, "v"), codes.InvalidArgument},
		{set("a", "q", -1000, "v"), codes.InvalidArgument},
		{set("a", strings.Repeat("q", 16<<10+1), 0, "v"), codes.InvalidArgument},
		{set("sum", "q", 0, "v"), codes.InvalidArgument},
		{del("a", "q", 2000, 1000), codes.InvalidArgument},
		{del("a", "q", 0, 1500), codes.InvalidArgument},
		{mutation(t, fmt.Sprintf(add, "a", "raw_timestamp_micros: 1000")), codes.InvalidArgument},
		{mutation(t, fmt.Sprintf(add, "sum", "int_value: 1000")), codes.InvalidArgument},
	} {
		if err := eval.CheckMutations([]*pb.Mutation{set("a", "q", 0, "v"), tc.m}, schema); status.Code(err) != tc.want {
			t.Errorf("case %d: got %v, want %v", i, err, tc.want)
		}
	}
	for _, muts := range [][]*pb.Mutation{
		nil,
		slices.Repeat([]*pb.Mutation{set("a", "q", 0, "v")}, 100_001),
		slices.Repeat([]*pb.Mutation{set("a", "q", 0, strings.Repeat("v", 1<<20))}, 201),
	} {
		if err := eval.CheckMutations(muts, schema); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%d mutations: got %v", len(muts), err)
		}
	}
	micros := row.Schema{Families: schema.Families, Micros: true}
	if err := eval.CheckMutations([]*pb.Mutation{set("a", "q", 1, "v"), del("a", "q", 1, 2)}, micros); err != nil {
		t.Errorf("microseconds on a table that takes them: %v", err)
	}
}

func TestMutateTimestamps(t *testing.T) {
	generated := set("a", "x", 1999, "v")
	generated.TimestampOrigin = pb.Mutation_CLIENT_AUTO_GENERATED
	for _, tc := range []struct {
		before string
		muts   []*pb.Mutation
		want   string
	}{
		{"a:y@9000=o", []*pb.Mutation{set("a", "x", -1, "v")}, "a:x@5000=v a:y@9000=o"},
		{"a:x@5000=o", []*pb.Mutation{set("a", "x", -1, "v")}, "a:x@6000=v a:x@5000=o"},
		{"a:x@9000=o", []*pb.Mutation{set("a", "x", -1, "v"), set("a", "x", -1, "w")}, "a:x@10000=w a:x@9000=o"},
		{"a:x@9223372036854775000=o", []*pb.Mutation{set("a", "x", -1, "v")}, "a:x@9223372036854775000=o a:x@5000=v"},
		{"a:x@2000000=o a:x@6000=p", []*pb.Mutation{set("a", "x", -1, "v")}, "a:x@2000000=o a:x@7000=v a:x@6000=p"},
		{"a:x@1006000=o a:x@1005000=p", []*pb.Mutation{set("a", "x", -1, "v")}, "a:x@1007000=v a:x@1006000=o a:x@1005000=p"},
		{"a:x@1000=o", []*pb.Mutation{generated}, "a:x@1000=v"},
	} {
		if got, err := eval.Mutate(cells(tc.before), tc.muts, schema, now, time.Second); err != nil || show(got) != tc.want {
			t.Errorf("%v on %s: got %s (%v), want %s", tc.muts, tc.before, show(got), err, tc.want)
		}
	}
}

func TestMutateRefusesAggregates(t *testing.T) {
	merge := mutation(t,
		`merge_to_cell {family_name: "sum" column_qualifier {raw_value: "q"} timestamp {raw_timestamp_micros: 0}}`)
	if got, err := eval.Mutate(nil, []*pb.Mutation{set("a", "x", 0, "v"), merge}, schema, now, time.Second); got != nil ||
		status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %s, %v", show(got), err)
	}
}

func TestMutateEqualsApplyingOneAtATime(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var state []row.Cell
	for round := range 1000 {
		want, before := slices.Clone(state), show(state)
		remove := func(f func(row.Cell) bool) { want = slices.DeleteFunc(want, f) }
		var muts []*pb.Mutation
		for i := range 1 + rng.IntN(12) {
			c := cells(fmt.Sprintf("%c:%c@%d=%d.%d", 'a'+rng.IntN(2), 'x'+rng.IntN(2), 1000*rng.IntN(5), round, i))[0]
			switch kind := rng.IntN(40); {
			case kind == 0:
				muts, want = append(muts, mutation(t, "delete_from_row {}")), nil
			case kind < 3:
				muts = append(muts, mutation(t, fmt.Sprintf("delete_from_family {family_name: %q}", c.Family)))
				remove(func(o row.Cell) bool { return o.Family == c.Family })
			case kind < 14:
				end := int64(rng.IntN(2)) * (c.Timestamp + 1000*(1+rng.Int64N(3)))
				muts = append(muts, del(c.Family, string(c.Qualifier), c.Timestamp, end))
				remove(func(o row.Cell) bool {
					return row.SameColumn(o, c) && o.Timestamp >= c.Timestamp && (end == 0 || o.Timestamp < end)
				})
			default:
				muts = append(muts, set(c.Family, string(c.Qualifier), c.Timestamp, string(c.Value)))
				remove(func(o row.Cell) bool { return row.Compare(o, c) == 0 })
				want = append(want, c)
			}
		}
		row.Sort(want)
		got, err := eval.Mutate(state, muts, schema, now, time.Second)
		if err != nil || !row.Equal(got, want) || show(state) != before {
			t.Fatalf("round %d: %v on %s\n got %s (%v)\nwant %s", round, muts, before, show(got), err, show(want))
		}
		state = got
	}
}

// BenchmarkMutateLargest is the most that one request may hold, with each delete covering most of
// the cells written before it.
func BenchmarkMutateLargest(b *testing.B) {
	var muts []*pb.Mutation
	for i := range int64(50_000) {
		muts = append(muts, set("a", "x", 1000*(i*7919%50_000), "v"), del("a", "x", 1000*i, 0))
	}
	for b.Loop() {
		if _, err := eval.Mutate(nil, muts, schema, now, time.Second); err != nil {
			b.Fatal(err)
		}
	}
}

func TestReadModifyWrite(t *testing.T) {
	const (
		zeros    = "\x00\x00\x00\x00\x00\x00\x00"
		appendX  = `rules {family_name: "a" column_qualifier: "x" append_value: "+"}`
		addToB   = `rules {family_name: "b" increment_amount: 3}`
		subtract = `rules {family_name: "b" increment_amount: -1}`
	)
	for _, tc := range []struct {
		before, rules, after, changed string
		code                          codes.Code
	}{
		{"a:x@1000=v", appendX + appendX, "a:x@5000=v++ a:x@1000=v", "a:x@5000=v++", codes.OK},
		{"a:x@9000=v a:x@0=o", appendX, "a:x@9000=v+ a:x@0=o", "a:x@9000=v+", codes.OK},
		{"", addToB + appendX + subtract, "a:x@5000=+ b:@5000=" + zeros +
			"\x02", "a:x@5000=+ b:@5000=" + zeros + "\x02", codes.OK},
		{"b:@5000=" + zeros + "\x01", addToB, "b:@5000=" + zeros + "\x04", "b:@5000=" + zeros + "\x04", codes.OK},
		{"b:@0=", appendX + addToB, "", "", codes.FailedPrecondition},
		{"", "", "", "", codes.InvalidArgument},
		{"", `rules {family_name: "a"}`, "", "", codes.InvalidArgument},
		{"", `rules {family_name: "sum" increment_amount: 1}`, "", "", codes.InvalidArgument},
		{"", `rules {family_name: "c" increment_amount: 1}`, "", "", codes.NotFound},
	} {
		before := cells(tc.before)
		changed, err := eval.ReadModifyWrite(before,
			parse(t, &pb.ReadModifyWriteRowRequest{}, tc.rules).GetRules(), schema, now)
		var after []row.Cell
		if err == nil {
			after = eval.Overlay(before, changed)
		}
		if status.Code(err) != tc.code || show(after) != tc.after ||
			show(changed) != tc.changed || show(before) != tc.before {
			t.Errorf("%s on %q: after %q, changed %q, input %q, %v",
				tc.rules, tc.before, show(after), show(changed), show(before), err)
		}
	}
}

func TestCollect(t *testing.T) {
	const all = "a:x@9=1 a:x@7=2 a:x@2=3 a:y@3=4 a:y@1=5 b:y@0=6"
	one, recent := row.GCRule{MaxVersions: 1}, row.GCRule{MaxAge: 3 * time.Microsecond}
	at := time.UnixMicro(10)
	for _, tc := range []struct {
		rule row.GCRule
		want string
	}{
		{row.GCRule{}, all},
		{row.GCRule{MaxVersions: 3}, all},
		{one, "a:x@9=1 a:y@3=4 b:y@0=6"},
		{recent, "a:x@9=1 a:x@7=2 b:y@0=6"},
		{row.GCRule{Union: []row.GCRule{one, recent}}, "a:x@9=1 b:y@0=6"},
		{row.GCRule{Intersection: []row.GCRule{one, recent}}, "a:x@9=1 a:x@7=2 a:y@3=4 b:y@0=6"},
		{row.GCRule{Intersection: []row.GCRule{one, {}}}, all},
	} {
		s, in := row.Schema{Families: []row.Family{{Name: "a", GC: tc.rule}}}, cells(all)
		if got := eval.Collect(nil, in, s, at); show(got) != tc.want || show(in) != all {
			t.Errorf("%+v: got %s, want %s", tc.rule, show(got), tc.want)
		}
		if tc.want == all && testing.AllocsPerRun(10, func() { eval.Collect(nil, in, s, at) }) != 0 {
			t.Errorf("%+v drops nothing but allocates", tc.rule)
		}
		if got := eval.Collect(in[:0], in, s, at); show(got) != tc.want {
			t.Errorf("%+v in place: got %s, want %s", tc.rule, show(got), tc.want)
		}
	}
}

func TestRowProto(t *testing.T) {
	want := parse(t, &pb.Row{}, `key: "k"
		families {name: "a"
			columns {qualifier: "x" cells {timestamp_micros: 3 value: "p"} cells {timestamp_micros: 1 value: "q"}}
			columns {qualifier: "y" cells {timestamp_micros: 2 value: "rs"}}}
		families {name: "b" columns {qualifier: "x" cells {timestamp_micros: 4 value: "t"}}}`)
	if got := eval.RowProto(row.Row{Key: "k", Cells: cells(sample)}); !proto.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
