package probe

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// setUnknown writes to a family that the table lacks.
var setUnknown = bt.Set("unknown", []byte("c"), 1000, nil)

func allOrNothing(t *trial) {
	t.write("row", set("c", 1000, "old"))
	muts := list(bt.DeleteRow(), set("c", 2000, "new"), setUnknown)
	for _, kind := range []bt.Kind{bt.Plain, bt.Conditional} {
		if t.try(bt.Write{Kind: kind, Key: "row", Mutations: muts}).Err == nil {
			t.failf("a write to an unknown family succeeded")
		}
		t.expect("after a write whose last mutation was refused", "row", "d:c@1000=old")
	}
}

// bulkEntries lets a good entry fail beside a bad one, as the service does not rule that out.
func bulkEntries(t *trial) {
	good := list(set("c", 1000, "x"))
	results := t.table.ApplyAll(t.ctx, []bt.Write{
		{Key: t.prefix + "0", Mutations: good},
		{Key: t.prefix + "1", Mutations: list(setUnknown)},
		{Key: t.prefix + "2", Mutations: good},
	})
	if results[1].Err == nil {
		t.failf("an entry for an unknown family succeeded")
	}
	for _, i := range []int{0, 2} {
		err := results[i].Err
		if err == nil {
			t.expect("after its entry succeeded", fmt.Sprint(i), "d:c@1000=x")
			continue
		}
		t.warnf("a good entry failed beside a bad one: %v", err)
		if bt.Definite(err) {
			t.expect("after its entry was refused", fmt.Sprint(i))
		}
	}
}

func definiteCodes(t *trial) {
	t.write("row", set("c", 1000, "old"))
	var seen []string
	for _, bad := range []struct {
		what  string
		write bt.Write
	}{
		{"an unknown family", bt.Write{Key: "row", Mutations: list(setUnknown)}},
		{"a timestamp finer than the table's", bt.Write{Key: "row", Mutations: list(set("c", 2001, "x"))}},
		{"no mutations", bt.Write{Key: "row"}},
		{"too long a key", bt.Write{Key: strings.Repeat("k", bt.MaxKey), Mutations: list(set("c", 1000, "x"))}},
		{"an increment of text", bt.Write{Kind: bt.ReadModifyWrite, Key: "row", Rules: increment("c")}},
	} {
		err := t.try(bad.write).Err
		switch {
		case err == nil:
			t.failf("a write with %s succeeded", bad.what)
		case !bt.Definite(err):
			t.failf("a write with %s got a code that leaves its outcome open: %w", bad.what, err)
		}
		t.expect("after a write with "+bad.what, "row", "d:c@1000=old")
		seen = append(seen, status.Code(err).String())
	}
	slices.Sort(seen)
	t.notef("saw %s", strings.Join(slices.Compact(seen), ", "))
}

// lateWrites gives writes deadlines around the time that one takes, so that some end on their way.
// It then watches their rows from the end of the grace period, for half as long again.
func lateWrites(t *trial) {
	const writes = 40
	grace := t.cfg.Timing.Grace
	usual := t.time("", rounds, func(int) { t.write("timed", set("c", 1000, "x")) }).Median
	open := 0
	for i := range writes {
		ctx, cancel := context.WithTimeout(t.ctx, 2*usual*time.Duration(i+1)/writes+time.Microsecond)
		err := t.table.Mutate(ctx, fmt.Sprint(t.prefix, i), set("c", 1000, "x"))
		cancel()
		if !bt.Definite(err) {
			open++
		}
	}
	t.must("waiting", bt.Sleep(t.ctx, grace))
	settled := len(t.scan(bt.Read{Ranges: t.all()}))
	t.must("waiting", bt.Sleep(t.ctx, grace/2))
	if late := len(t.scan(bt.Read{Ranges: t.all()})) - settled; late > 0 {
		t.failf("%d of %d writes landed more than %v after their deadline", late, writes, grace)
	}
	t.notef("%d of %d timed out; grace is %v", open, writes, grace)
}
