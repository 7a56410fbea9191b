package command

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// How much a report lists, so that its size does not grow with the migration's.
const (
	reportedRows    = 25 // tenants, members and jobs
	reportedEntries = 40
)

// reportPage is what the report's template shows.
type reportPage struct {
	*cutover.Status
	// Picked means that the command line chose the tenants.
	Picked  bool
	Verdict reportVerdict
	// Reads sums the charts' samples.
	Reads              status.Shadow
	MatchRate, Latency *reportChart
	WorstTenants       excerpt[*status.Tenant]
	LatestJobs         excerpt[status.Job]
	WorstMembers       excerpt[status.Member]
	History, Overrides excerpt[tenants.Event]
}

// excerpt is the start of a list.
type excerpt[T any] struct {
	Items []T
	More  int
}

func excerptOf[T any](items []T, most int) excerpt[T] {
	most = min(most, len(items))
	return excerpt[T]{Items: items[:most], More: len(items) - most}
}

func newReportPage(s *cutover.Status, samples []status.Sample, history []tenants.Event, picked bool) *reportPage {
	p := &reportPage{
		Status: s, Picked: picked, Verdict: verdictOn(s), WorstTenants: excerptOf(worstTenants(s), reportedRows),
	}
	p.MatchRate = matchRateChart(samples)
	p.Latency = latencyChart(samples)
	for _, sample := range samples {
		p.Reads.Compared += sample.Compared
		p.Reads.Mismatched += sample.Mismatched
		p.Reads.Unswept += sample.Unswept
		p.Reads.Errors += sample.Errors
	}
	p.LatestJobs = excerptOf(firstThose(s.Jobs, func(j status.Job) bool { return !j.Settled() }), reportedRows)
	unhealthy := func(m status.Member) bool { return m.Health != status.Live && m.Health != status.Leaving }
	p.WorstMembers = excerptOf(firstThose(s.Members, unhealthy), reportedRows)

	slices.Reverse(history)
	overrides := slices.DeleteFunc(slices.Clone(history), func(e tenants.Event) bool { return len(e.Overrides) == 0 })
	p.Overrides = excerptOf(overrides, reportedRows)
	p.History = excerptOf(slices.DeleteFunc(history, func(e tenants.Event) bool {
		return e.Kind == "job" || (e.To != nil && e.To.Transient())
	}), reportedEntries)
	return p
}

// firstThose returns items with those that are urgent in front.
func firstThose[T any](items []T, urgent func(T) bool) []T {
	front := slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !urgent(item) })
	return append(front, slices.DeleteFunc(slices.Clone(items), urgent)...)
}

// worstTenants orders tenants as their groups are, and then the most mismatched and the busiest first.
func worstTenants(s *cutover.Status) []*status.Tenant {
	rank := map[status.Condition]int{}
	for i, g := range s.Groups {
		rank[g.Condition] = i
	}
	reads := func(t *status.Tenant) int64 {
		if t.Shadow == nil {
			return 0
		}
		return t.Shadow.Compared
	}
	sorted := make([]*status.Tenant, len(s.Tenants))
	for i := range sorted {
		sorted[i] = &s.Tenants[i]
	}
	slices.SortStableFunc(sorted, func(a, b *status.Tenant) int {
		return cmp.Or(rank[a.Condition()]-rank[b.Condition()], cmp.Compare(b.Shadow.Unexplained(), a.Shadow.Unexplained()),
			cmp.Compare(reads(b), reads(a)))
	})
	return sorted
}

// Tables names the source and the target.
func (p *reportPage) Tables() string { return path.Base(p.Source) + " → " + path.Base(p.Target) }

// Share returns n as a percentage of the tenants.
func (p *reportPage) Share(n int) float64 { return 100 * float64(n) / float64(max(1, len(p.Tenants))) }

// reportVerdict answers whether the tenants can go on to their next stage.
type reportVerdict struct{ ID, Title, Summary string }

func verdictOn(s *cutover.Status) reportVerdict {
	counts, trouble := map[status.Condition]int{}, false
	var order []status.Condition
	for _, g := range s.Groups {
		if counts[g.Condition] == 0 {
			order = append(order, g.Condition)
		}
		counts[g.Condition] += g.Count
		trouble = trouble || g.Condition.Trouble()
	}
	parts := make([]string, len(order))
	for i, c := range order {
		parts[i] = humanize.Comma(int64(counts[c])) + " " + string(c)
	}
	tally := fmt.Sprintf("Of %s: %s.", text.Count(len(s.Tenants), "tenant"), strings.Join(parts, ", "))
	switch {
	case s.Finished:
		return reportVerdict{"finished", "Finished", "The migration has ended."}
	case len(s.Tenants) == 0:
		return reportVerdict{"none", "Nothing to decide", "There is no tenant to report on."}
	case trouble:
		return reportVerdict{"no-go", "No-go", tally}
	case counts[status.Waiting]+counts[status.Moving] > 0:
		return reportVerdict{"not-yet", "Not yet", tally}
	case counts[status.Ready] == 0 && s.Next == "":
		return reportVerdict{"none", "Nothing to decide", tally}
	case len(s.Warnings) > 0:
		return reportVerdict{"go-with-warnings", "Go, with warnings", tally + unwitnessed(s)}
	}
	return reportVerdict{"go", "Go", tally + unwitnessed(s)}
}

// unwitnessed owns up to the tenants whose gates are open for lack of traffic.
func unwitnessed(s *cutover.Status) string {
	n := 0
	for i := range s.Tenants {
		if t := &s.Tenants[i]; t.Shadow == nil && t.Stage.Rung() >= tenants.RungVerify && t.Condition() == status.Ready {
			n++
		}
	}
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(" For %s no read has been compared, so the sweep is the only evidence.", text.Count(n, "tenant"))
}
