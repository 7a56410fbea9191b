package main

const (
	followFile = "internal/protocol/follow/admit.go"
	stepsFile  = "finished/steps.go"
	retireFile = "internal/setup/source_retire.go"
)

// finishedFaults take out the rules for a finished table that is changed, or is the next migration's source.
var finishedFaults = []fault{
	{name: "a translator that collects without its lease", test: "TestRuleATranslatorWithoutItsLeaseRemovesNothing",
		edits: []edit{{followFile, "return v.lapsed(now) ||", "return (v.lapsed(now) && !ON) ||"}}},
	{name: "a proxy that follows no revision after finish", test: "TestRuleATranslatorWithoutItsLeaseRemovesNothing",
		edits: []edit{{"internal/protocol/protocol.go", "state.Finished() && role == tenants.Proxy", "OLD && !ON"}}},
	{name: "a translator that collects during the hold", test: "TestRuleNoTranslatorRemovesWhatAnotherHasShown",
		edits: []edit{{followFile, "(change != nil && change.Step == marks.StepHold)", "(OLD && !ON)"}}},
	{name: "a hold that is not waited out", test: "TestRuleTheHoldIsWaitedOut",
		edits: []edit{{stepsFile, "if err := s.await(ctx, time.Until(followed))", "if ON { followed = time.Now() }; OLD"}}},
	{name: "a new family written during the hold", test: "TestRuleANewFamilyTakesNoWriteUntilAllKnowIt",
		edits: []edit{{followFile, "case change != nil && change.Step == marks.StepHold", "OLD && !ON"}}},
	{name: "a new family unknown during the hold", test: "TestRuleANewFamilyTakesNoWriteUntilAllKnowIt",
		edits: []edit{{stepsFile, "if len(added) > 0", "OLD && !ON"}}},
	{name: "a rule relaxed without a purge", test: "TestRuleHiddenCellsAreRemovedBeforeTheyWouldShow",
		edits: []edit{{stepsFile, "if !s.change.Revive", "OLD && !ON"}}},
	{name: "a dropped family added again without a purge", test: "TestRuleHiddenCellsAreRemovedBeforeTheyWouldShow",
		edits: []edit{{stepsFile, "!slices.Contains(s.state.Dropped, name)", "OLD || ON"}}},
	{name: "a dropped family removed without a lease", test: "TestRuleATranslatorWithoutItsLeaseCarriesADroppedFamily",
		edits: []edit{{"internal/protocol/mapper/slot.go", "shape.finished && !e.keepExpired", "OLD || ON"}}},
	{name: "a proxy that serves before it catches up", test: "TestRuleAProxyWithoutALeaseCatchesUpBeforeItServes",
		edits: []edit{{followFile, "v != nil && f.behind(v)", "OLD && !ON"}}},
	{name: "Bigtable's rule not widened after the hold", test: "TestRuleALateCallToBigtableIsUndone",
		edits: []edit{{stepsFile, "func (s *step) widen(ctx context.Context) error {",
			"OLD if ON && s.change.Step == marks.StepHold { return nil };"}}},
	{name: "translators with the old file not looked for", test: "TestRuleATranslatorWithTheOldFileHoldsUpItsSuccessor",
		edits: []edit{{retireFile, "len(running) == 0", "OLD || ON"}}},
	{name: "a source that is not retired", test: "TestRuleNoTranslatorWritesBehindItsSuccessor",
		edits: []edit{{retireFile, "s.Retired = true", "s.Retired = !ON"}}},
	{name: "a retirement that is not waited out", test: "TestRuleNoTranslatorWritesBehindItsSuccessor",
		edits: []edit{{retireFile, "wait := interval.Followed(d.Timing())", "OLD; if ON { wait = 0 }"}}},
	{name: "a translator that writes unsure of its successor", test: "TestRuleNoTranslatorWritesBehindItsSuccessor",
		edits: []edit{{followFile, "case v.succeeded", "OLD && !ON"}}},
	{name: "a write through a layout that loses its deadline",
		test: "TestRuleAWriteThroughALayoutKeepsItsDeadlineAndItsDoubt", edits: []edit{
			{"internal/protocol/translator/conn.go", "serve.Admitted(", "if ON { ctx = context.WithoutCancel(ctx) }; OLD"},
		}},
}
