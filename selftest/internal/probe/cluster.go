package probe

import (
	"context"
	"maps"
	"slices"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// calls has one of each kind that the protocol makes, for a row.
var calls = []struct {
	kind string
	send func(ctx context.Context, table *bt.Table, key string) error
}{
	{"a read of an absent row", readRow},
	{"a write", func(ctx context.Context, table *bt.Table, key string) error {
		return table.Mutate(ctx, key, set("c", 1000, "x"))
	}},
	{"a read", readRow},
	{"a bulk write", func(ctx context.Context, table *bt.Table, key string) error {
		erase := bt.Write{Key: key, Mutations: list(bt.DeleteRow())}
		return table.ApplyAll(ctx, []bt.Write{erase, erase})[0].Err
	}},
	{"a conditional write", func(ctx context.Context, table *bt.Table, key string) error {
		return table.Apply(ctx, bt.Write{Kind: bt.Conditional, Key: key, Mutations: list(bt.DeleteRow())}).Err
	}},
}

func readRow(ctx context.Context, table *bt.Table, key string) error {
	_, err := table.Row(ctx, key, nil)
	return err
}

// oneCluster asks for many rows, as a profile with row affinity sends each row to its own cluster.
func oneCluster(t *trial) {
	clusters := map[string]bool{}
	var answered string
	observe := func(cluster string) error {
		answered = cluster
		clusters[cluster] = true
		return nil
	}
	tables := []*bt.Table{t.table.WithObserver(observe), t.batch.WithObserver(observe)}
	for _, call := range calls {
		for _, key := range numbered(rounds) {
			for _, table := range tables {
				answered = ""
				t.must(call.kind, call.send(t.ctx, table, t.prefix+key))
				if answered == "" {
					t.failf("the reply to %s names no cluster, so a failover would go unnoticed", call.kind)
				}
			}
		}
		if len(clusters) > 1 {
			names := slices.Sorted(maps.Keys(clusters))
			t.failf("the clusters %q answered; both app profiles must route to the same single cluster", names)
		}
	}
	t.notef("%s", answered)
}
