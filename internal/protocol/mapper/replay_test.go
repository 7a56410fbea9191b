package mapper

import (
	"slices"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// replayMapper copies a table whose families are named after what is special about them.
func replayMapper(t *testing.T) *Mapper {
	cfg := config.Default()
	cfg.Key = "{tenant}#{rest}"
	cfg.Layout = config.Layout{Kind: "copy"}
	cfg.Exclude.Families = []string{"excluded"}
	m, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	versions := row.GCRule{Union: []row.GCRule{{MaxAge: time.Hour}, {MaxVersions: 1}}}
	schema := row.Schema{Families: []row.Family{
		{Name: "aged", GC: row.GCRule{MaxAge: time.Hour}}, {Name: "excluded"}, {Name: "new"},
		{Name: "sum", Aggregate: true}, {Name: "versions", GC: versions},
	}}
	if err := m.setFamilies(log.Families{Schema: schema, NewFamilies: []string{"new"}}, false); err != nil {
		t.Fatal(err)
	}
	return m
}

func TestOnlyWritesWhoseCellsAreKnownAreReplayed(t *testing.T) {
	m := replayMapper(t)
	q := []byte("q")
	set := bt.Set("aged", q, 1000, q)
	plain := func(muts ...*pb.Mutation) bt.Write { return bt.Write{Mutations: muts} }
	either := bt.Write{Kind: bt.Conditional, Mutations: []*pb.Mutation{set}, Else: []*pb.Mutation{bt.DeleteFamily("sum")}}
	increment := bt.Write{Kind: bt.ReadModifyWrite}
	answer := &pb.Row{Families: []*pb.Family{
		{Name: "aged", Columns: []*pb.Column{{Qualifier: q, Cells: []*pb.Cell{{TimestampMicros: 1000, Value: q}}}}},
	}}
	asItIs := []*pb.Mutation{
		set, bt.DeleteColumn("versions", q, 0, 0), bt.DeleteColumn("versions", q, 0, 2000),
		bt.DeleteColumn("aged", q, 1000, 2000), bt.DeleteFamily("sum"),
	}
	for name, c := range map[string]struct {
		write  bt.Write
		result bt.Result
		want   []*pb.Mutation // nil for no replay
	}{
		"sets and deletes":      {write: plain(asItIs...), want: asItIs},
		"the true branch":       {write: either, result: bt.Result{Matched: true}, want: either.Mutations},
		"the false branch":      {write: either, want: either.Else},
		"an empty branch":       {write: bt.Write{Kind: bt.Conditional, Mutations: asItIs}, want: []*pb.Mutation{}},
		"an increment":          {write: increment, result: bt.Result{Row: answer}, want: asItIs[:1]},
		"an excluded cell":      {write: plain(bt.Set("excluded", q, -1, q), set), want: asItIs[:1]},
		"a row's delete":        {write: plain(bt.DeleteRow()), want: deleteFamilies("aged", "new", "sum", "versions")},
		"server time":           {write: plain(set, bt.Set("aged", q, -1, q))},
		"a timestamp to round":  {write: plain(bt.Set("aged", q, 1001, q))},
		"an aggregate":          {write: plain(bt.Merge(row.Cell{Family: "sum"}))},
		"a new family":          {write: plain(bt.Set("new", q, 1000, q))},
		"an unknown family":     {write: plain(bt.DeleteFamily("other"))},
		"the newest version":    {write: plain(bt.DeleteColumn("versions", q, 1000, 0))},
		"a large value":         {write: plain(bt.Set("aged", q, 1000, make([]byte, maxReplayBytes)))},
		"an idempotency token":  {write: bt.Write{Mutations: asItIs, Idempotency: &pb.Idempotency{}}},
		"a write that failed":   {write: plain(set), result: bt.Result{Err: status.Error(codes.NotFound, "no")}},
		"an answer of no cells": {write: increment},
	} {
		got := m.ReplayOf(&c.write, c.result)
		same := func(a, b *pb.Mutation) bool { return proto.Equal(a, b) }
		if (got == nil) != (c.want == nil) || (got != nil && !slices.EqualFunc(got.Mutations, c.want, same)) {
			t.Errorf("%s: the replay is %v, want %v", name, got, c.want)
		}
	}
}

func deleteFamilies(names ...string) (muts []*pb.Mutation) {
	for _, name := range names {
		muts = append(muts, bt.DeleteFamily(name))
	}
	return muts
}

func TestAReplayOutlivesTheCallersBuffers(t *testing.T) {
	buffer := []byte("first")
	muts := []*pb.Mutation{bt.Set("aged", buffer, 1000, buffer), bt.DeleteColumn("aged", buffer, 0, 0)}
	replay := replayMapper(t).ReplayOf(&bt.Write{Mutations: muts}, bt.Result{})
	copy(buffer, "later")
	set := replay.Mutations[0].GetSetCell()
	del := replay.Mutations[1].GetDeleteFromColumn()
	for _, kept := range [][]byte{set.ColumnQualifier, set.Value, del.ColumnQualifier} {
		if string(kept) != "first" {
			t.Errorf("the replay holds %q", kept)
		}
	}
}
