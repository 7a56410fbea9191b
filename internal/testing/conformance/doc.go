// Package conformance checks the promise that, to the application, a table under migration behaves
// as one Bigtable table. It generates random requests, which a [Comparison] sends to real tables for
// selftest.
//
// TestSameAnswers sends the same random requests through proxies and to a plain emulator table, the
// oracle, while tenants move up and down the ladder. To search further, or replay one seed:
//
//	go test ./internal/testing/conformance -run SameAnswers -seeds 100 -requests 12 -timeout 0
//	go test ./internal/testing/conformance -run SameAnswers/pack -seed 17
package conformance
