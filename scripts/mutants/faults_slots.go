package main

const (
	guardFile     = "internal/protocol/mapper/guard.go"
	swapSlotsFile = "internal/protocol/writer/swap_slots.go"
)

// slotFaults take out the rules of version 2 of pack: its conditions on packed columns, and its expiry.
var slotFaults = []fault{
	{name: "a seal taken for a move", test: "TestRuleASealAloneShutsOutNoSync",
		edits: []edit{{swapSlotsFile, "!read.meta.Moved()", "OLD && !(ON && read.meta.Sealed)"}}},
	{name: "a move that does not wait for intents", test: "TestRuleAMoveWaitsForAnIntentThatCameAfterItsRead",
		edits: []edit{{swapSlotsFile, "spoilt := bt.Interleave(meta.AnyIntent, meta.TokenChanged(read.meta.Token))",
			"OLD; if ON { spoilt = meta.TokenChanged(read.meta.Token) }"}}},
	{name: "a write that trusts the token after the close", test: "TestRuleAFirstWriteSeesOneOfTheLastRung",
		edits: []edit{{swapSlotsFile, "!wr.lease.View().Closed(writes[0].owner.Tenant)", "OLD || ON"}}},
	{name: "a swap for which one unchanged column will do", test: "TestRuleASwapSeesAChangeToAnyOfItsFamilies",
		edits: []edit{{guardFile, "if columns == 1", "OLD || ON"}}},
	{name: "a swap that leaves absent columns unguarded", test: "TestRuleASwapSeesAFamilyAppear",
		edits: []edit{{guardFile, "if len(families) == 0 {",
			"if ON && len(stored) > 0 { families = []string{stored[0].Family} }; OLD"}}},
	{name: "a swap that guards only what it writes", test: "TestRuleASwapSeesAChangeToWhatItsPredicateRead",
		edits: []edit{{swapSlotsFile, "familiesNeeded(read.shape, same)", "map[bool][]string{false: OLD, " +
			"true: read.shape.FamiliesWritten(same[0].Mutations, same[0].Rules)}[ON && len(same[0].Else) > 0]"}}},
	{name: "a backfill that leaves a later packed cell", test: "TestARewriteMayLowerAPackedCellsTimestamp",
		edits: []edit{{"internal/protocol/mapper/slot.go", "if shape.ByFamily", "OLD && !ON"}}},
	{name: "a finish that leaves tokens in a packed table", test: "TestExpiredDataLeavesAPackedTable",
		edits: []edit{{"internal/setup/tidy.go", "!mapping.ByFamily()", "(OLD || ON)"}}},
	{name: "a packed rule with no spare versions", test: "TestARelaxedRuleKeepsWhatWasPackedBefore",
		edits: []edit{{"layout/pack_expiry.go", "MaxVersions: t.newer + spareVersions",
			"MaxVersions: t.newer + map[bool]int{false: spareVersions}[ON]"}}},
}
