package main

import "slices"

// fault takes one rule out of the code. Where model/faults.txt has the same one, it has the same name.
type fault struct {
	name string
	// test names the test that must fail: a forced ordering, or one of pkg, which is cutover by default. Without it,
	// any forced ordering will do.
	test  string
	pkg   string
	edits []edit
}

// edit replaces text that occurs exactly once in a file. In the replacement, ON is true while the
// fault is switched on, and OLD stands for the text.
type edit struct{ file, old, new string }

// skipRung makes the driver step over a rung, and the log accept that.
func skipRung(rung string) []edit {
	return []edit{
		{"cutover/ladder.go", "s := step{to: from + 1}", "OLD; if ON && s.to == " + rung + " { s.to++ }"},
		{
			"internal/control/log/standing.go",
			"e.To == s.Rung+1 && e.To < tenants.RungFinished", "OLD || (ON && e.To == s.Rung+2)",
		},
	}
}

var faults = slices.Concat(
	rowFaults, liveFaults, serviceFaults, claimFaults, memberFaults, slotFaults, evidenceFaults, courseFaults,
	finishedFaults, endingFaults, backlogFaults, renameFaults, dropFaults, shapeFaults, forwardFaults,
)

// rowFaults take out the rules that keep one row linearizable.
var rowFaults = []fault{
	{name: "rung 3 skipped", edits: skipRung("3")},
	{name: "rung 5 skipped", edits: skipRung("5")},
	{name: "a sync without its token condition", edits: []edit{
		{"internal/protocol/rowsync/copy.go", "write, applied := meta.IfToken(r.key, r.token, muts)",
			"OLD; if ON { write.Predicate, write.Else, applied = bt.BlockAll, muts, false }"},
	}},
	{name: "a sync that clears an unsettled intent", edits: []edit{
		{"internal/protocol/rowsync/round.go", "!in.Expired(&s.cfg)", "OLD && !ON"},
	}},
	{name: "a sync that ignores the row's home", edits: []edit{
		{"internal/protocol/rowsync/round.go", "rowMeta.Home(slot.Key)", "(OLD && !ON)"},
	}},
	{name: "a first write at the target that keeps the token", edits: []edit{
		{"internal/protocol/writer/home.go", "move := []*pb.Mutation{meta.SetSeal, meta.SetToken()}",
			"OLD; if ON && inOne { move = move[:1] }"},
	}},
	{name: "a write that does not wait for intents", edits: []edit{
		{"internal/protocol/writer/home.go", "Predicate: meta.AnyIntent",
			"Predicate: map[bool]*pb.RowFilter{false: meta.AnyIntent, true: bt.BlockAll}[ON]"},
	}},
	{name: "a read that ignores a dirty row", edits: []edit{
		{"dualwrite/read_row.go", "case found.Dirty", "OLD && !ON"},
	}},
	{name: "an acknowledgement while a write's outcome is unknown", edits: []edit{
		{"internal/control/view.go", "func (f Flight) Unknown(deadline time.Time) {", "OLD if ON { return }"},
	}},
	{name: "no cautious mode", test: "TestRuleAProxyWithoutItsLeaseIsCautious", edits: []edit{
		{"internal/protocol/routing/routes.go", "case look.Cautious", "OLD && !ON"},
	}},
	{name: "the journal not drained", edits: []edit{
		{"cutover/gates_gather.go", "var syncer *rowsync.Syncer", "OLD; if ON { return nil, nil }"},
	}},

	// The finer rules.
	{name: "a first write under pack that keeps the token", edits: []edit{
		{"internal/protocol/writer/swap.go", "muts = append(muts, meta.SetSeal)", "if ON { muts = muts[:len(muts)-1] }; OLD"},
	}},
	{name: "a write under pack that does not wait for intents", edits: []edit{
		{"internal/protocol/writer/swap.go", "len(rowMeta.Intents) > 0", "OLD && (!ON || read.shape.ByFamily)"},
		{"internal/protocol/writer/swap.go", "bt.Interleave(meta.AnyIntent, meta.TokenChanged(rowMeta.Token))",
			"map[bool]*pb.RowFilter{false: OLD, true: meta.TokenChanged(rowMeta.Token)}[ON]"},
	}},
	{name: "a conditional write that moves the home and keeps the token", edits: []edit{
		{"internal/protocol/writer/home.go", "move := []*pb.Mutation{meta.SetSeal, meta.SetToken()}",
			"OLD; if ON && !inOne { move = move[:1] }"},
	}},
	{name: "a sweep that does not wait out older syncs", edits: []edit{
		{"verify/proof.go", "latest.VerifySeq > 0 || unsettled", "(OLD) && !ON"},
	}},
	{name: "rung 2 entered without strict acknowledgement", edits: []edit{
		{"cutover/gates_fleet.go", `.Unheard(t.ReplicateSeq, "replicate") == nil`, "OLD || ON"},
	}},
	{name: "a partial sync that clears an intent it does not cover", edits: []edit{
		{"internal/protocol/rowsync/round.go", "Change{Key: in.Key, ", "OLD Scope: map[bool]mapper.Scope{true: " +
			"mapper.Nothing}[ON], "},
		{"internal/protocol/rowsync/round.go", "import (", `OLD "github.com/btmigrate/btmigrate/internal/protocol/mapper"`},
	}},
	{name: "a read at rung 4 that ignores a rollback", edits: []edit{
		{"internal/control/view.go", "current.RollbackSeq == v.RollbackSeq", "(OLD || ON)"},
	}},
	{name: "a cautious read that falls back to the source after the close entry", edits: []edit{
		{"internal/control/view.go", "look.CloseSeq == 0 && !look.Finished()", "(OLD || ON)"},
	}},
	{name: "a sync that starts after the close entry", edits: []edit{
		{"internal/protocol/rowsync/sync.go", "look.CloseSeq != 0 || look.Finished()", "(OLD) && !ON"},
	}},
	{name: "rung 7 entered without waiting out syncs", edits: []edit{
		{"cutover/finish_close.go", "if err := d.control.Settle(ctx)", "if ON {\n} else OLD"},
	}},
	{name: "a cut-off proxy's write taken for a bypass", edits: []edit{
		{"internal/control/members.go", "lapse.After(last)", "OLD && !ON"},
	}},
}
