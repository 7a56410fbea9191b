package main

const evidenceDir = "internal/control/evidence/"

// evidenceFaults take out the rules that keep a finding from being lost, and good news from counting twice.
var evidenceFaults = []fault{
	{name: "a repeated write without its token", test: "TestEvidenceCountsOnceHoweverItsWriteFails", edits: []edit{
		{"internal/control/sums.go", "plain[i] = w.write", "OLD; if ON { plain[i].Idempotency = nil }"},
	}},
	{name: "a failed write of sums that is forgotten", test: "TestEvidenceCountsOnceHoweverItsWriteFails", edits: []edit{
		{evidenceDir + "sums_writer.go", "err = failure", "OLD; if ON { sending[i].confirm() }"},
	}},
	{name: "good news that is sent again without its token", test: "TestAWriteTooOldToRepeatSendsOnlyItsBadNewsAgain",
		edits: []edit{{evidenceDir + "tally.go", "func (t Tally) badNews() Tally {", "OLD if ON { return t }"}}},
	{name: "bad news that is dropped with its token", test: "TestAWriteTooOldToRepeatSendsOnlyItsBadNewsAgain",
		edits: []edit{{evidenceDir + "sums_row.go", "for _, it := range r.sent {", "if ON { r.sent = nil }; OLD"}}},
	{name: "a first finding that waits its turn", test: "TestAFindingGoesBeforeTheGoodNewsThatWaits", edits: []edit{
		{evidenceDir + "sums_writer.go", "kinds&^w.told[s.name] != 0", "OLD && !ON"},
	}},
	{name: "an acknowledgement that leaves findings waiting",
		test:  "TestEveryFindingIsPublishedBeforeAnAcknowledgementOrLeaving",
		edits: []edit{{evidenceDir + "sums_writer.go", "required == allBadNews && r.holds.badNews", "OLD && !ON"}}},
	{name: "a proxy that leaves findings behind", test: "TestEveryFindingIsPublishedBeforeAnAcknowledgementOrLeaving",
		edits: []edit{{evidenceDir + "recorder.go", "if r.ending.Load()", "OLD && !ON"}}},
	{name: "findings that wait in silence", test: "TestFindingsThatWaitForTheirTurnAreOwnedUpTo", edits: []edit{
		{evidenceDir + "recorder.go", "owed, urgently := r.sums.owes()", "OLD; if ON { urgently = false }"},
	}},
	{name: "mismatches dropped from a full list", test: "TestNoMismatchIsDroppedHoweverManyComeInOnePoll", edits: []edit{
		{"internal/protocol/shadow/compare.go", "like.count++", "if !ON { OLD }"},
	}},
	{name: "evidence from before the upgrade not carried over",
		test:  "TestEvidenceFromBeforeTheUpgradeCountsOnceAndIsThenNotRead",
		edits: []edit{{evidenceDir + "load.go", "carriedField && !carried", "carriedField && (ON || !carried)"}}},
	{name: "evidence carried over before every member has the upgrade",
		test:  "TestAFindingOfAMemberThatMissedTheUpgradeIsNotLost",
		edits: []edit{{evidenceDir + "carry.go", "len(control.Behind(members, state.UpgradeSeq)) > 0", "(OLD && !ON)"}}},
	{name: "a late write to a member's own row taken as heard", test: "TestAFindingOfAMemberThatMissedTheUpgradeIsNotLost",
		edits: []edit{{evidenceDir + "own_rows.go", "!view.Lapsed(time.Now())", "OLD || ON"}}},
	{name: "a guard that skips the last of the members' own rows",
		test:  "TestTheGuardsFeedMissesNoMismatchAcrossTheUpgrade",
		edits: []edit{{evidenceDir + "feed.go", "f.early || !carried", "(f.early && !ON) || !carried"}}},
}
