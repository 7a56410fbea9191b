// Package sim holds only tests: a seeded fault simulation of whole migrations, and tests that force
// the orderings which each rule of the protocol exists for.
//
// A seed picks a layout, timings, clock skews, traffic and faults. Real proxies, drivers and job
// workers then take a table from pending to finished on virtual time, over a network that delays,
// drops and reorders their calls within the protocol's assumptions. The run fails if a row's history
// is not linearizable, an invariant breaks, a mismatch is reported, the migration does not finish
// once the faults stop, or a goroutine is left. docs/guarantee.md says what that shows.
//
//	go test ./internal/sim                                 a few seeds, and the forced orderings
//	go test ./internal/sim -run Seeds -seeds 1-10000       a range
//	go test ./internal/sim -run Seeds -seeds 42 -trace     one seed, with every call
//
// A seed fixes every choice that the simulation makes, but not the product's own: the jitter of its
// retries, the order of its maps and which ready case a select takes. So a replay meets the same
// faults at slightly different moments, and may need -count to fail again.
package sim
