package main

// fault takes one rule out of the code. Where model/faults.txt has the same one, it has the same name.
type fault struct {
	name  string
	edits []edit
}

// edit replaces text that occurs exactly once in a file. In the replacement, ON is true while the
// fault is switched on, and OLD stands for the text.
type edit struct{ file, old, new string }

// skipRung makes the driver step over a rung, and the log accept that.
func skipRung(rung string) []edit {
	return []edit{
		{"cutover/ladder.go", "s := step{to: from + 1}", "OLD; if ON && s.to == " + rung + " { s.to++ }"},
		{"tenants/standing.go", "e.To == s.Rung+1 && e.To < RungFinished", "OLD || (ON && e.To == s.Rung+2)"},
	}
}

var faults = []fault{
	{"rung 3 skipped", skipRung("3")},
	{"rung 5 skipped", skipRung("5")},
	{"a sync without its token condition", []edit{
		{"internal/mirror/sync_copy.go", "write, applied := ifToken(r.key, r.token, muts)", "OLD; if ON { write.Predicate, write.Else, applied = bt.BlockAll, muts, false }"},
	}},
	{"a sync that clears an unsettled intent", []edit{
		{"internal/mirror/sync.go", "!m.Expired(in)", "OLD && !ON"},
	}},
	{"a sync that ignores the row's home", []edit{
		{"internal/mirror/sync.go", "meta.Home()", "(OLD && !ON)"},
	}},
	{"a first write at the target that keeps the token", []edit{
		{"internal/mirror/home.go", "move := []*pb.Mutation{setSeal, setToken()}", "OLD; if ON && inOne { move = move[:1] }"},
	}},
	{"a write that does not wait for intents", []edit{
		{"internal/mirror/home.go", "Predicate: anyIntent", "Predicate: map[bool]*pb.RowFilter{false: anyIntent, true: bt.BlockAll}[ON]"},
	}},
	{"a read that ignores a dirty row", []edit{
		{"dualwrite/read_row.go", "case found.Dirty", "OLD && !ON"},
	}},
	{"an acknowledgement while a write's outcome is unknown", []edit{
		{"internal/control/view.go", "func (f Flight) Unknown(deadline time.Time) {", "OLD if ON { return }"},
	}},
	{"no cautious mode", []edit{
		{"dualwrite/routes.go", "case look.Cautious", "OLD && !ON"},
	}},
	{"the journal not drained", []edit{
		{"cutover/facts.go", "var worker *mirror.Mirror", "OLD; if ON { return nil, nil }"},
	}},

	// The finer rules.
	{"a first write under pack that keeps the token", []edit{
		{"internal/mirror/swap.go", "changed := anyToken", "OLD; if ON && !meta.Sealed && !finished { muts = append(muts[:len(muts)-2], setSeal) }"},
	}},
	{"a write under pack that does not wait for intents", []edit{
		{"internal/mirror/swap.go", "len(meta.Intents) > 0", "OLD && !ON"},
		{"internal/mirror/swap.go", "bt.Interleave(anyIntent, changed)", "map[bool]*pb.RowFilter{false: OLD, true: changed}[ON]"},
	}},
	{"a conditional write that moves the home and keeps the token", []edit{
		{"internal/mirror/home.go", "move := []*pb.Mutation{setSeal, setToken()}", "OLD; if ON && !inOne { move = move[:1] }"},
	}},
	{"a sweep that does not wait out older syncs", []edit{
		{"verify/proof.go", "return bt.Sleep(ctx, timing.Settle())", "if ON { return nil }; OLD"},
	}},
	{"rung 2 entered without strict acknowledgement", []edit{
		{"cutover/gates_fleet.go", "len(control.Behind(f.members, s.ReplicateSeq)) == 0", "OLD || ON"},
	}},
	{"a partial sync that clears an intent it does not cover", []edit{
		{"internal/mirror/sync.go", "Change{Key: in.Key, ", "OLD Scope: map[bool]Scope{true: Nothing}[ON], "},
	}},
	{"a read at rung 4 that ignores a rollback", []edit{
		{"internal/control/view.go", "current.RollbackSeq == v.RollbackSeq", "(OLD || ON)"},
	}},
	{"a cautious read that falls back to the source after the close entry", []edit{
		{"internal/control/view.go", "look.CloseSeq == 0 && !look.Finished()", "(OLD || ON)"},
	}},
	{"a sync that starts after the close entry", []edit{
		{"internal/mirror/sync.go", "look.CloseSeq != 0 || look.Finished()", "(OLD) && !ON"},
	}},
	{"rung 7 entered without waiting out syncs", []edit{
		{"cutover/finish.go", "} else if err := bt.Sleep(ctx, d.cfg.Timing.Settle())", "} else if ON {\nOLD"},
	}},
	{"a cut-off proxy's write taken for a bypass", []edit{
		{"internal/control/members.go", "m.Lapsed.After(last)", "OLD && !ON"},
	}},
}
