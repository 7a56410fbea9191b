// Package sim holds only tests: a seeded fault simulation of whole migrations, and tests that force
// the orderings which each rule of the protocol exists for.
//
// A seed picks a layout, timings, clock skews, traffic and faults, and perhaps GC rules, rows that are
// copied in parts and a final soak. Real proxies, drivers and job workers then take a table from pending
// to finished on virtual time, over a network that delays, drops and reorders their calls within the
// protocol's assumptions. The run fails if a row's history is not linearizable, an invariant breaks, a
// difference is reported, the migration does not finish once the faults stop, or a goroutine is left.
// docs/evidence.md says what that shows.
//
//	go test ./internal/testing/sim                                            each upset once, and the orderings
//	go test ./internal/testing/sim -run Seeds -seeds 1-10000                  a range
//	go test ./internal/testing/sim -run Seeds -seeds 1-500 -upset restored    one upset in every seed
//	go test ./internal/testing/sim -run Seeds -seeds 42 -trace                one seed, with every call
//
// A seed fixes every choice that the simulation makes, but not the product's own: the jitter of its
// retries, the order of its maps and which ready case a select takes. So a replay meets the same
// faults at slightly different moments, and may need -count to fail again.
//
// # Upsets
//
// Thirteen seeds in nineteen also have one upset: something that people do to a migration. The
// operators heed refusals and errors. They run init or a sweep, delete a row that is stuck, or roll
// back and start again. After an upset a request may fail even without faults. Nothing else is excused
// but what follows.
//
// A changed GC rule or a dropped family makes the tables differ until init has followed it. So from
// then on differences may be reported, and until init ends the tables are compared on the cells that
// both schemas keep. A dropped family may be read until then, and never after. A cell past its age may
// or may not be read, as in Bigtable.
//
// A row that the target refuses, or that has cells of a family which init has yet to record, may cost
// its tenant the proof. It excuses no answer.
//
// From the loss of the log until its rebuild, or for good if the restored log lacks nothing that the
// target knows, the rungs say nothing. Invariants 3 and 4 and the checks of steps up are then left out.
// Every history must still be linearizable.
//
// A write behind the proxy, or damage to the target, harms rows. Differences may be reported, and a
// harmed row's reads are not checked until it is mended, as the product detects harm and cannot prevent
// it. Its writes still are. The product must see what is there to see:
//
//   - A sweep that began after the harm must mend the row. After damage it must have begun once the
//     writes had landed whose intents the damage removed.
//   - No command may take a tenant towards switch-read or stop-write, or close the migration, if a row
//     that the source holds has been clean, unwritten and different since that command or audit began.
//   - No command may take a step past replicate if the target has lacked its marker or a family since
//     that command began.
//
// Within those rules three things cannot be saved, and a row's history is then checked only up to the
// harm: a row damaged at home in the target, which has no other copy; a row that moves home, or is
// finished, while still harmed, as the harm came after the last look at it; and a write behind the proxy
// to a row at home, which is left out of a history that is otherwise checked in full.
//
// A run may end unfinished in one way only. The target was emptied, a refusal said so, and some tenant
// is past the point of no return. The source must then hold every write to each row that had not moved,
// as it must for a skipped tenant after finish.
package sim
