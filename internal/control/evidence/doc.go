// Package evidence carries what proxies observe, such as match rates and latency, through the control table to
// the gates, the guard and the reports.
//
// Requests only touch a [Counter]. Once a poll the [Recorder] collects the news and passes it on three ways,
// none of which grows with the proxy's traffic or tenants, or with the proxies that have come and gone:
//
//   - Sums are for the gates and the status. Bigtable adds up each tenant's counts in one of a few rows, and a
//     proxy writes those in turn. A finding goes first, and always before an acknowledgement.
//   - The pulse is for the guard: one small row for each proxy, with a sample of its last second at switch-read.
//     Mismatches are too precious for a sample, so the guard takes those from the sums.
//   - The series is for the charts.
//
// A write whose outcome is unknown is sent again with the same token, so it counts once. When the token is too
// old for that, its bad news is sent again and its good news is not, which can shut a gate but never open one.
//
// Before the third protocol each member keeps a row of its own instead, as earlier releases expect. After the
// upgrade [CarryOver] adds those rows up once, and nobody reads them again.
package evidence
