package main

// renameFaults take out the rules that keep a renamed family from being taken for another.
var renameFaults = []fault{
	{name: "an identity without the renames", test: "TestRenamedFamiliesFollowTheSources",
		edits: []edit{{"internal/bigtable/rename/rename.go", "if f == nil {\n\t\treturn \"\"\n\t}",
			"OLD; if ON { return \"\" }"}}},
	{name: "a renamed target cleared by the application's names", test: "TestAnAmendmentClearsFamiliesByTheirOldNames",
		edits: []edit{{"internal/bigtable/bt/rename.go", "stored.names = nil", "if !ON { OLD }"}}},
	{name: "a finish that forgets the renames", test: "TestAFinishedTableKeepsItsRenames",
		edits: []edit{{"cutover/finish.go", "d.m.Mapper.Names == nil", "(OLD || ON)"}}},
}
