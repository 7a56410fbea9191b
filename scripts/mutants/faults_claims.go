package main

const (
	claimFile    = "internal/protocol/meta/claim.go"
	shortcutFile = "internal/protocol/rowsync/shortcut.go"
	bulkFile     = "internal/protocol/writer/bulk.go"
)

// claimFaults take out the rules of row claims, replays and seals in bulk.
var claimFaults = []fault{
	{name: "claims: a replay without its condition", test: "TestRuleAReplayLosesToALaterClaim", edits: []edit{
		{claimFile, "return bt.Write{Kind: bt.Conditional, Key: key, Predicate: stands", "if ON { stands = nil }; OLD"},
	}},
	{name: "claims: a sync that does not erase the claim", test: "TestRuleASyncErasesTheClaim", edits: []edit{
		{"internal/protocol/meta/token.go", "return append(muts, eraseClaim,",
			"if ON { return append(muts, SetTokenTo(token)) }; OLD"},
	}},
	{
		name: "claims: a stuck write that does not erase the claim", test: "TestRuleAStuckWriteErasesTheClaim",
		edits: []edit{
			{"internal/protocol/writer/stuck.go", "meta.AppendToken(muts, meta.NewToken())",
				"map[bool][]*pb.Mutation{false: OLD, true: append(slices.Clip(muts), meta.SetToken())}[ON]"},
		},
	},
	{name: "claims: a replay that keeps the token", test: "TestRuleAnOlderSyncLosesToANewer", edits: []edit{
		{shortcutFile, "if res := s.tables.Target.Apply(ctx, write)",
			"if ON { write.Mutations = write.Mutations[:len(write.Mutations)-1] }; OLD"},
	}},
	{
		name: "claims: a second attempt with the claim of the first", test: "TestRuleALateIntentBringsNoClaimBack",
		edits: []edit{
			{claimFile, "claims = append(claims, NewClaim())", "OLD; if ON { claims[entry] = Claim{string(in.id[:])} }"},
		},
	},
	{
		name: "claims: a replay that outlasts its write's time", test: "TestRuleAReplayEndsWithItsWritesTime",
		edits: []edit{
			{shortcutFile, "late := time.Until(", "if ON { shortcut.Until = time.Now().Add(time.Hour) }; OLD"},
		},
	},
	{name: "claims: a claim before the upgrade", test: "TestRuleNoClaimBeforeTheUpgrade", edits: []edit{
		{"internal/protocol/writer/intent.go", "b.flight.Protocol >= log.Protocol3", "OLD || ON"},
	}},
	{
		name: "claims: a replay that passes an expired intent", test: "TestRuleAClaimGivesWayToAnExpiredIntent",
		edits: []edit{
			{claimFile, "stands := ", "if ON { old = bt.BlockAll }; OLD"},
		},
	},
	{name: "claims: one replay for merged changes", test: "TestRuleChangesThatAreMergedAreNotReplayed", edits: []edit{
		{shortcutFile, "return Shortcut{Claim: c.Claim, Until: c.Until}", "if ON { return c }; OLD"},
	}},
	{
		name: "claims: a replayed delete that uncovers a version", test: "TestRuleADeleteThatMayUncoverAVersionIsNotReplayed",
		edits: []edit{{"internal/protocol/mapper/replay.go", "return start == 0", "OLD || ON"}},
	},

	{name: "bulk: a write that does not look for intents", test: "TestRuleABulkWriteWaitsForIntents", edits: []edit{
		{bulkFile, "case dirty[e.lowered.Key]", "OLD && !ON"},
	}},
	{
		name: "bulk: a write that looks for intents without a seal", test: "TestRuleABulkWriteSealsBeforeItLooks",
		edits: []edit{
			{bulkFile, "entries = wr.sealAll(ctx, entries)", "if !ON { OLD }"},
		},
	},
	{name: "bulk: a write whose seal has failed", test: "TestRuleABulkWriteNeedsItsSeals", edits: []edit{
		{bulkFile, "if res.Err != nil", "OLD && !ON"},
	}},
	{name: "bulk: a write that keeps the token", test: "TestRuleABulkWriteDoomsOlderSyncs", edits: []edit{
		{bulkFile, "e.lowered.Mutations = append(slices.Clip(e.lowered.Mutations), meta.SetToken())", "if !ON { OLD }"},
	}},
	{name: "bulk: a first part that ignores the seal", test: "TestRuleAFirstPartLeavesASealedRowClean", edits: []edit{
		{"internal/protocol/rowsync/parts.go", "first != nil && !r.dirty", "OLD && !ON"},
	}},
	{name: "bulk: seals in bulk before the upgrade", test: "TestRuleNoSealsInBulkBeforeTheUpgrade", edits: []edit{
		{bulkFile, "wr.lease.View().Protocol >= log.Protocol3", "(OLD || ON)"},
	}},
}
