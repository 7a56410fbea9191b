package main

// liveFaults take out the rules about what surrounds a row's protocol: the live tables, their schema,
// rows that one write cannot carry, and the log itself.
var liveFaults = []fault{
	// Gates.
	{name: "no tables gate", test: "TestAChangedSourceShutsTheGatesUntilInit", edits: []edit{
		{"cutover/gates_live.go", "return in.Drift == nil", "OLD || ON"},
	}},
	{name: "a finish that does not check the tables", test: "TestFinishRefusesAChangedSource", edits: []edit{
		{"cutover/finish.go", "if drift == nil", "OLD || ON"},
	}},
	{name: "no sample gate", test: "TestRowsLostSinceTheSweepAreFoundByTheSample", edits: []edit{
		{"cutover/gates_live.go", "s.to < tenants.RungStrict", "OLD || ON"},
	}},
	{name: "a final sweep from before the end of the soak",
		test: "TestTheFinalSweepFollowsTheSoakAndIsFresh", edits: []edit{
			{"internal/control/log/standing.go", "s.finalBegan.Sub(s.SoakAt) >= soak", "(OLD || ON)"},
		}},
	{name: "a final sweep of any age", test: "TestTheFinalSweepFollowsTheSoakAndIsFresh", edits: []edit{
		{"internal/control/log/standing.go", "now.Sub(s.finalEnded) <= MaxProofAge", "(OLD || ON)"},
	}},
	{name: "a final sweep that proves over its own repair",
		test: "TestTheFinalSweepFollowsTheSoakAndIsFresh", edits: []edit{
			{"verify/sweep.go", "!state.Of(d.Tenant).SchemaChanged", "OLD && !ON"},
		}},
	{name: "a difference left in place that voids no running sweep",
		test: "TestAResumedSweepDoesNotProveOverALaterDifference", edits: []edit{
			{"internal/control/log/standing.go", "s.DiffersUnder <= under", "(OLD || ON)"},
		}},
	{name: "no evidence gate", test: "TestEvidenceThatCannotBePublishedShutsTheGate", edits: []edit{
		{"cutover/gates_traffic.go", "len(in.unreported()) == 0", "OLD || ON"},
	}},
	{name: "an acknowledgement that is not withheld", edits: []edit{
		{"internal/control/member.go", "withheld != nil", "OLD && !ON"},
	}},
	{name: "no mark for a late write of an unfit key",
		test: "TestFinishHearsOfEveryWriteToAKeyThatDoesNotFit", edits: []edit{
			{"internal/protocol/writer/classify.go", "w.unfit = true", "w.unfit = !ON"},
		}},
	{name: "a skipped tenant that takes writes after finish",
		test: "TestASkippedTenantIsRefusedAfterFinish", edits: []edit{
			{"internal/protocol/writer/classify.go", "state.Of(w.owner.Tenant).Skipped", "OLD && !ON"},
		}},

	// Rows that one write cannot carry.
	{name: "parts that leave no mark for finish", edits: []edit{
		{"internal/protocol/rowsync/parts.go", "if !r.dirty", "OLD && !ON"},
	}},
	{name: "parts without the demand", test: "TestARowThatIsHalfCopiedIsNeverRead", edits: []edit{
		{"internal/protocol/rowsync/parts.go", "rest := append(first, muts...)", "if ON { first = nil }; OLD"},
	}},
	{name: "no stuck gate", test: "TestAStuckRowShutsTheGateAndShowsInStatus", edits: []edit{
		{"cutover/gates_traffic.go", "len(t.Evidence.Stuck) == 0", "OLD || ON"},
	}},
	{name: "a stuck write that does not wait for expiry", edits: []edit{
		{"internal/protocol/writer/stuck.go", "!in.Expired(&wr.cfg)", "OLD && !ON"},
	}},

	// Schemas and garbage collection.
	{name: "a relaxed rule that voids nothing",
		test: "TestARelaxedRuleVoidsTheProofsAndRaisesNoAlarm", edits: []edit{
			{"internal/control/log/families.go", "len(eval.FamiliesKeepingMore(*e.Schema, f.Schema)) > 0", "(OLD && !ON)"},
		}},
	{name: "a change of the target that voids nothing",
		test: "TestAChangeMadeToTheTargetItselfVoidsTheProofs", edits: []edit{
			{"internal/setup/schema.go", "lt.lostCells(logged)", "(OLD && !ON)"},
		}},
	{name: "a lapsed proxy that collects", test: "TestALaggingProxyDestroysNothingUnderARelaxedRule", edits: []edit{
		{"internal/protocol/writer/swap.go", "wr.lease.KeepsExpired()", "OLD && !ON"},
		{"internal/protocol/rowsync/copy.go", "c.lease.View().Lapsed(time.Now())", "OLD && !ON"},
	}},
	{name: "a write at home to a family that not all know",
		test: "TestANewFamilyTakesNoWriteThatALaggingProxyCouldNotDelete", edits: []edit{
			{"internal/protocol/writer/lower.go", "addsCell && !finished", "OLD && !ON"},
		}},
	{name: "dropped families not hidden", test: "TestADroppedFamilyIsGoneForGood", edits: []edit{
		{
			"internal/protocol/mapper/shape.go", "shape.newFamilies = families.NewFamilies",
			"OLD; if ON { families.Dropped = nil }",
		},
	}},
	{name: "surplus cells not synced", test: "TestADeletedVersionDoesNotComeBack", edits: []edit{
		{"internal/protocol/compare/compare.go", "case equal && surplus", "OLD && !ON"},
	}},
	{name: "cells about to expire not synced", test: "TestACellAboutToExpireIsNoDifferenceToASlowerClock", edits: []edit{
		{"internal/protocol/compare/compare.go", "surplus || !mapping.Equal(want, have)",
			"surplus || (!ON && !mapping.Equal(want, have))"},
	}},

	// The log.
	{name: "no record before rung 6", edits: []edit{
		{
			"cutover/gates_gather.go", "return used, interruption(ctx, r.m.Pairing.Record(ctx))",
			"if ON { return used, nil }; OLD",
		},
	}},
	{name: "no check of the log at join", test: "TestAControlTableThatIsOldOrLostIsNoticedAndRebuilt", edits: []edit{
		{"internal/protocol/marks/pairing.go", "func (p *Pairing) ConfirmLog(ctx context.Context) error {",
			"OLD if ON { return nil }"},
	}},
	{name: "no check of the log after a lapse", test: "TestAProxyThatWasCutOffDoesNotTakeUpAnOldLog", edits: []edit{
		{"internal/control/member.go", "m.hooks.BeforeRenew != nil", "OLD && !ON"},
	}},
	{name: "a rollback that the target is not told of",
		test: "TestARollbackThatTheTargetMissedIsStillNoticed", edits: []edit{
			{"internal/protocol/marks/pairing.go", "if view.Finished() ||", "OLD ON ||"},
		}},
	{name: "a rebuild that does not wait out the leases", edits: []edit{
		{"internal/control/rebuild.go", "wait := bound.Lease + bound.Settle()", "OLD; if ON { wait = 0 }"},
	}},
	{name: "an entry that follows a lost log", test: "TestAnEntryCannotFollowALogThatWasLost", edits: []edit{
		{"internal/control/log.go", "!at.Equal(after.At)", "OLD && !ON"},
	}},
	{name: "a rebuilt log that does not wait for unlisted proxies",
		test: "TestAControlTableThatIsOldOrLostIsNoticedAndRebuilt", edits: []edit{
			{"internal/control/fleet/fleet.go", "state.RebuildSeq == 0", "OLD || ON"},
		}},
	{name: "no cautious mode at rung 5", edits: []edit{
		{
			"internal/protocol/routing/routes.go", "rung <= tenants.RungHandover", "OLD && (!ON || rung < tenants.RungHandover)",
		},
	}},
	{name: "a read at rung 5 that ignores a rebuild", edits: []edit{
		{"dualwrite/read.go", "p.rungs.Has(tenants.RungHandover)", "OLD && !ON"},
	}},
	{name: "an upgrade with an old member", edits: []edit{
		{"internal/control/fleet/fleet.go", "m.Protocol < log.Protocol", "OLD && !ON"},
	}},
}
