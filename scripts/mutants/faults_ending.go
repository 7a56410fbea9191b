package main

const (
	endingFile      = "internal/control/log/ending.go"
	closeTenantFile = "cutover/finish_tenants_close.go"
)

// endingFaults take out the rules for a tenant that finishes before the others.
var endingFaults = []fault{
	{name: "a sync that starts after its tenant's close", test: "TestRuleNoSyncBeginsAfterATenantsClose",
		edits: []edit{{"internal/protocol/rowsync/closed.go", "case standing.Closed", "OLD && !ON"}}},
	{name: "a tenant's last rung entered without waiting out syncs", test: "TestRuleATenantsFinishWaitsOutSyncs",
		edits: []edit{{closeTenantFile, "if err := d.control.Settle(ctx)", "if ON {\n} else OLD"}}},
	{name: "a tenant's close that not all acknowledge", test: "TestRuleATenantsFinishWaitsForAProxyThatMissedTheClose",
		edits: []edit{{closeTenantFile, `if err := fleet.AwaitAll(ctx, d.cfg, d.control, seq, "the close")`,
			"if ON {\n} else OLD"}}},
	{name: "a tenant's last rung that the target is not told of", test: "TestRuleARebuiltLogKeepsATenantFinished",
		edits: []edit{{closeTenantFile, "if err := d.m.Pairing.Record(ctx)", "if ON {\n} else OLD"}}},
	{name: "a write that trusts the token after its tenant's close",
		test:  "TestRuleAFirstWriteSeesOneOfItsTenantsLastRung",
		edits: []edit{{endingFile, "s.lookup(tenant).Closed", "(OLD && !ON)"}}},
	{name: "a failover that reopens a finished tenant", test: "TestRuleAFailoverDoesNotReopenAFinishedTenant",
		edits: []edit{{endingFile, "if s.Committed", "OLD && !ON"}}},
	{name: "a stray that a tenant's audit may miss", test: "TestRuleAStrayWrittenDuringATenantsAuditReopensIt",
		edits: []edit{{"internal/protocol/writer/ending.go", "w.lateStray = true", "w.lateStray = !ON"}}},
	{name: "a stray written after its tenant's close", test: "TestRuleNoStrayIsWrittenAfterATenantsClose",
		edits: []edit{{"internal/protocol/writer/ending.go", "case standing.RefusesStrays()", "OLD && !ON"}}},
	{name: "a first part that a tenant's audit may miss", test: "TestRuleARowMadeDirtyDuringATenantsAuditReopensIt",
		edits: []edit{{"internal/protocol/rowsync/parts.go", "if err := s.marks.MarkLateFor(ctx, flight, tenant, key)",
			"if ON {\n} else OLD"}}},
}
