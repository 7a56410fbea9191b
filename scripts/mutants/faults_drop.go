package main

const dropFile = "dualwrite/drop.go"

// dropFaults each have DropRowRange overlook some rows.
var dropFaults = []fault{
	{name: "a DropRowRange that trusts its rung to say where rows are",
		test: "TestRuleACautiousDropFindsARowAtHomeInTheTarget",
		edits: []edit{{dropFile, "routing.Of(look, rung).Write >= routing.WriteUnlessSealed",
			"OLD && !(ON && look.Cautious)"}}},
	{name: "a DropRowRange that passes over intents", test: "TestRuleADropFindsARowThatHasOnlyAnIntent",
		edits: []edit{{"internal/protocol/reader/keys.go", "read.Ranges, _ = rd.mapper.Covers(ranges)",
			"OLD; if ON { read.Filter = data }"}}},
	{name: "a DropRowRange that spares the source at switch-read", test: "TestRuleADropOutlastsASyncAndARollback",
		edits: []edit{{dropFile, "look.Rung(tenant) >= tenants.RungStopWrite", "(OLD || ON)"}}},
}
