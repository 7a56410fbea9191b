package probe

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// How hard the probes of atomicity try.
const (
	racers = 8
	rounds = 25
)

func readYourWrites(t *trial) {
	for round := range rounds {
		value := strconv.Itoa(round)
		t.write("row", set("c", 1000, value))
		want := []string{"d:c@1000=" + value}
		r, err := t.batch.Row(t.ctx, t.prefix+"row", nil)
		t.must("a read through the batch app profile", err)
		if got := show(r.Cells); !slices.Equal(got, want) {
			t.failf("after a write of %q, the batch app profile read %q", want, got)
		}
		t.expect("just after a write", "row", want...)
	}
}

// conditionalWrites races as syncs do: first for a row without a token, then for each new token.
func conditionalWrites(t *trial) {
	var token string
	for round := range rounds {
		tokens := make([]string, racers) // of the winners
		together(racers, func(i int) {
			mine := fmt.Sprintf("%d.%d", round, i)
			muts := list(setMeta("t", mine), set("c", 1000, mine))
			var won bool
			if round == 0 {
				won = !t.writeIf("row", anyToken, nil, muts)
			} else {
				won = t.writeIf("row", tokenIs(token), muts, nil)
			}
			if won {
				tokens[i] = mine
			}
		})
		tokens = slices.DeleteFunc(tokens, func(token string) bool { return token == "" })
		if len(tokens) != 1 {
			t.failf("%d of %d writers won a race for one token", len(tokens), racers)
			return
		}
		token = tokens[0]
		t.expect("after a race", "row", "_btm:t@0="+token, "d:c@1000="+token)
	}
}

// sealOrIntent races the two sides of the handover.
func sealOrIntent(t *trial) {
	for round := range 2 * rounds {
		key := strconv.Itoa(round)
		var metSeal, metIntent bool
		together(2, func(side int) {
			if side == 0 {
				metSeal = t.writeIf(key, anySeal, nil, list(setMeta("i1", "x")))
			} else {
				seal := setMeta("s", "x")
				metIntent = t.writeIf(key, anyIntent, list(seal), list(seal, set("c", 0, "x")))
			}
		})
		if metSeal == metIntent {
			t.failf("an intent and a seal raced, and their answers fit neither order")
		}
	}
}

func increments(t *trial) {
	together(racers, func(int) {
		for range rounds {
			t.must("an increment", t.try(bt.Write{Kind: bt.ReadModifyWrite, Key: "row", Rules: increment("n")}).Err)
		}
	})
	if got := counter(t.read("row", bt.Latest)); got != racers*rounds {
		t.failf("%d increments came to %d", racers*rounds, got)
	}
}

// counter returns the number in the only cell, or -1.
func counter(cells []row.Cell) int64 {
	if len(cells) != 1 || len(cells[0].Value) != 8 {
		return -1
	}
	return int64(binary.BigEndian.Uint64(cells[0].Value))
}

// wholeRowReads replaces a row's data and token together, as a sync does, while others read.
func wholeRowReads(t *trial) {
	replace := func(round int) {
		value := strconv.Itoa(round)
		t.write("row", bt.DeleteFamily(dataFamily), set("a"+value, 0, value), set("b", 0, value), setMeta("t", value))
	}
	replace(0)
	var written atomic.Bool
	together(3, func(i int) {
		if i == 0 {
			for round := range 4 * rounds {
				replace(round)
			}
			written.Store(true)
			return
		}
		for range 40 * rounds {
			cells := t.read("row", nil)
			differs := func(c row.Cell) bool { return string(c.Value) != string(cells[0].Value) }
			if len(cells) != 3 || slices.ContainsFunc(cells, differs) {
				t.failf("a read saw %q, which no write left", show(cells))
			}
			if written.Load() {
				return
			}
		}
	})
}
