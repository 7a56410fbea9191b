package main

// shapeFaults take out the rules for several shapes of key, and for a tenant that is a function of the key.
var shapeFaults = []fault{
	{name: "an aggregate cell left out of a packed row", test: "TestOnlyCopiedShapesTakeAggregates",
		edits: []edit{{"internal/protocol/mapper/by_shape.go", "if r.Cells[i].Family == family", "OLD && !ON"}}},
	{name: "tenants that outlast their function", test: "TestAmendingShapesAndTheTenantFunction",
		edits: []edit{{"internal/setup/amend.go", "_, callAfter := keys.CutCall(after)", "OLD; if ON { return true }"}}},
}
