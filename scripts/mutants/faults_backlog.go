package main

const outcomeFile = "internal/protocol/rowsync/outcome.go"

// backlogFaults take out the rules for syncs that have fallen behind, and for the scans that meet their rows.
var backlogFaults = []fault{
	{name: "backlog: a scan that leaves out a dirty row", test: "TestRuleAScanTakesADirtyRowFromTheSource", edits: []edit{
		{"dualwrite/scan.go", "step{fromSource: true", "OLD && !ON"},
	}},
	{
		name: "backlog: a cautious scan that does not look again", test: "TestRuleACautiousScanLooksAgainAtTheTarget",
		edits: []edit{{"dualwrite/scan_dirty.go", "if found[i].Home", "OLD && !ON"}},
	},
	{
		name: "backlog: a failed sync that clears the journal", test: "TestRuleAJournalEntryOutlivesAFailedSync",
		edits: []edit{{outcomeFile, "case err == nil", "OLD || ON"}},
	},
	{name: "backlog: rows that wait and are not noted", test: "TestRuleABacklogOutlivesItsProxy", edits: []edit{
		{"internal/protocol/rowsync/queue.go", "if len(c.Intents) > 0", "OLD && !ON"},
	}},
	{name: "backlog: rows that a closing proxy does not note", test: "TestRuleABacklogOutlivesItsProxy", edits: []edit{
		{"internal/protocol/rowsync/notes.go", "case needed", "OLD && !ON"},
	}},
	{name: "backlog: a journal that no proxy drains", test: "TestRuleABacklogOutlivesItsProxy", edits: []edit{
		{"dualwrite/chores.go", "state.CloseSeq != 0", "ON || OLD"},
	}},
	{name: "backlog: a step to stop-write over a backlog", test: "TestRuleABacklogShutsTheWayToStopWrite", edits: []edit{
		{"cutover/gates_gather.go", "s.to <= tenants.RungHandover", "OLD && !(ON && s.to == tenants.RungHandover)"},
	}},
}
