package command

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/plan"
)

// shownEstimates is how many tenants a plan for people lists, unless they were named.
const shownEstimates = 30

type planResult struct {
	Tenants []planLine `json:"tenants"`
	Total   planLine   `json:"total"`
	Rate    jobs.Rate  `json:"rate"`
	// Narrow means that the tenant leads the key.
	Narrow bool        `json:"tenant_leads_key"`
	Unfit  int64       `json:"unfit_rows"`
	Load   []plan.Load `json:"added_load"`
	// LeastHours is the least time that the tenants take, together, from replicate to stop-write.
	LeastHours float64          `json:"least_hours"`
	Wave       planWave         `json:"wave"`
	Large      []largeEntity    `json:"large"`
	Ranges     []plan.RangeKind `json:"ranges"`
}

// planWave is what the tenants, moved together, make Bigtable scan in the source.
type planWave struct {
	Access plan.Access `json:"access"`
	Passes int         `json:"passes"`
	Bytes  int64       `json:"scanned_bytes"`
	Tables float64     `json:"tables"`
	Hours  float64     `json:"hours"`
}

type largeEntity struct {
	Key         output.Name `json:"key"`
	TargetRow   output.Name `json:"target_row"`
	Bytes       int         `json:"bytes"`
	LargestCell int         `json:"largest_cell_bytes"`
	Partial     bool        `json:"partial"`
	Warning     string      `json:"warning"`
}

type planLine struct {
	ID            output.Name `json:"id,omitempty"`
	Rows          int64       `json:"rows"`
	SourceBytes   int64       `json:"source_bytes"`
	TargetBytes   int64       `json:"target_bytes"`
	BackfillHours float64     `json:"backfill_hours"`
	SweepHours    float64     `json:"sweep_hours"`
	// ScannedBytes is what one job reads in the source.
	ScannedBytes int64 `json:"scanned_bytes"`
	// AddedOps is the most that any stage adds a second.
	AddedOps float64 `json:"added_ops"`
	Margin   float64 `json:"margin"`
	Exact    bool    `json:"exact"`
	Sampled  int     `json:"sampled_rows"`
	Refused  int     `json:"refused_rows"`
}

func planCommand(a *app) *cobra.Command {
	var opts plan.Options
	cmd := &cobra.Command{
		Use:   "plan [TENANT...]",
		Short: "Estimate rows, bytes, time and added load",
		Long: `Estimate from a sample of the source, for each tenant: its rows, its bytes before and after the layout
and the exclusions, how long a backfill and a sweep take at a rate, and what dual writing adds.
It warns of the target rows that it finds to be near Bigtable's limits, and once proxies run,
of the kinds of range that the application reads and the file's layout would refuse.
It only reads, and works before init. Bigtable scans each sampled tablet, under batch_app_profile.`,
		Example: `  migratectl plan
  migratectl plan acme globex --rate 500MB --writes 20000 --reads 80000`,
	}
	flags := cmd.Flags()
	flags.Var((*rateFlag)(&opts.Rate), "rate", "assume that jobs read "+rateUsage+" (default 100MB)")
	flags.Float64Var(&opts.Writes, "writes", 0, "the tenants together write `N` rows a second")
	flags.Float64Var(&opts.Reads, "reads", 0, "the tenants together make `N` reads a second")
	flags.IntVar(&opts.Tablets, "sample-tablets", plan.DefaultTablets, "sample `N` tablets; more gives a closer estimate")
	flags.IntVar(&opts.Rows, "sample-rows", plan.DefaultRows, "sample about `N` rows of each")
	a.addEncoding(cmd)
	cmd.ValidArgsFunction = a.completeTenants
	a.addTimeout(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		writes, reads := opts.Writes, opts.Reads
		if !(writes >= 0 && reads >= 0) || math.IsInf(writes+reads, 0) || opts.Tablets < 1 || opts.Rows < 1 {
			return usagef("--writes and --reads must be finite and not negative, and the size of a sample at least 1")
		}
		cfg, err := a.config()
		if err != nil {
			return err
		}
		if err := a.refuseEncoded(cfg, args); err != nil {
			return err
		}
		opts.Tenants = args
		p, err := plan.Make(cmd.Context(), cfg, opts)
		if err != nil {
			return err
		}
		if p.Unmeasured != nil {
			a.log.Warn("a row could not be measured, and may be over the limit", "error", p.Unmeasured)
		}
		if p.RangesUnknown != nil {
			a.log.Warn("cannot tell which ranges the application reads", "error", p.RangesUnknown)
		}
		res := newPlanResult(p)
		return a.print(res, func(w io.Writer) {
			res.printTable(w, max(len(args), shownEstimates))
			res.printNotes(w, cfg)
			res.printRanges(w)
		})
	}
	return cmd
}

func newPlanResult(p plan.Plan) planResult {
	line := func(e plan.Estimate) planLine {
		return planLine{
			ID: output.Name(e.Tenant), Rows: whole(e.Rows), SourceBytes: whole(e.Bytes), TargetBytes: whole(e.TargetBytes),
			BackfillHours: e.Hours, SweepHours: e.Hours, ScannedBytes: whole(e.Scanned.Bytes), AddedOps: e.AddedOps,
			Margin: e.Margin, Exact: e.Exact, Sampled: e.Sampled, Refused: e.Refused,
		}
	}
	res := planResult{
		Tenants: []planLine{}, Total: line(p.Total), Rate: p.Rate, Narrow: p.Narrow, Unfit: whole(p.Unfit),
		Load: p.Load, LeastHours: p.LeastHours, Large: []largeEntity{}, Ranges: append([]plan.RangeKind{}, p.Ranges...),
		Wave: planWave{p.Wave.Access, p.Wave.Passes, whole(p.Wave.Bytes), p.Wave.Tables, p.Wave.Hours},
	}
	for _, e := range p.Large {
		res.Large = append(res.Large, largeEntity{
			Key: output.Name(e.Key), TargetRow: output.Name(e.TargetRow),
			Bytes: e.Bytes, LargestCell: e.LargestCell, Partial: e.Partial, Warning: e.String(),
		})
	}
	for _, e := range p.Tenants {
		res.Tenants = append(res.Tenants, line(e))
	}
	slices.SortStableFunc(res.Tenants, func(a, b planLine) int { return cmp.Compare(b.SourceBytes, a.SourceBytes) })
	return res
}

func whole(x float64) int64 { return int64(math.Round(x)) }

func (res planResult) printTable(w io.Writer, most int) {
	t := output.NewTable(w, "TENANT", "ROWS", "MARGIN", "SOURCE", "TARGET", "BACKFILL", "SWEEP", "ADDED OPS/S")
	add := func(name string, l planLine) {
		margin, ops := fmt.Sprintf("±%.0f%%", math.Ceil(100*l.Margin)), "-"
		if l.Exact {
			margin = "exact"
		} else if l.Sampled == 0 {
			margin = "not in the sample"
		}
		if res.Total.AddedOps > 0 {
			ops = humanize.Comma(whole(l.AddedOps))
		}
		t.Row(name, humanize.Comma(l.Rows), margin, size(l.SourceBytes),
			size(l.TargetBytes), showHours(l.BackfillHours), showHours(l.SweepHours), ops)
	}
	for _, l := range res.Tenants[:min(len(res.Tenants), most)] {
		add(text.Show(string(l.ID)), l)
	}
	add("(total)", res.Total)
	t.Flush()
	if len(res.Tenants) > most {
		fmt.Fprintf(w, "These are the largest of %s in the sample; --json lists them all.\n",
			text.Count(len(res.Tenants), "tenant"))
	}
	if res.Total.AddedOps > 0 {
		fmt.Fprintln(w,
			"\nDual writing adds this, on both tables together. Above, it is split among the tenants by their rows.")
		t = output.NewTable(w, "STAGE", "READS/S", "WRITES/S", "READS/S WITHOUT SERVER TIME OR AGGREGATES")
		for _, l := range res.Load {
			t.Row(l.Stage, humanize.Comma(whole(l.Reads)), humanize.Comma(whole(l.Writes)), humanize.Comma(whole(l.LeastReads)))
		}
		t.Flush()
	}
}

func showHours(hours float64) string {
	if hours >= 1 {
		return fmt.Sprintf("%.1fh", hours)
	}
	return max(time.Duration(hours*float64(time.Hour)).Round(time.Second), time.Second).String()
}

func (res planResult) printNotes(w io.Writer, cfg config.Config) {
	note := func(applies bool, format string, args ...any) {
		if applies {
			fmt.Fprintf(w, format+"\n", args...)
		}
	}
	note(true, "\nTimes are for one pass at %s; a sweep reads as much again from the target, and repairs add to it.",
		(*rateFlag)(&res.Rate))
	note(true, "As one wave they take %d passes, which scan %s of the source (%.2f times the table) in %s.",
		res.Wave.Passes, size(res.Wave.Bytes), res.Wave.Tables, showHours(res.Wave.Hours))
	note(true, "Stop-write takes at least %s: the backfill, a sweep during the soak, the final soak, then a final sweep.",
		showHours(res.LeastHours))
	note(true, "Sizes are of keys and cells as Bigtable returns them, before its own compression.")
	note(!res.Total.Exact,
		"This is a rough estimate from %s. The margin is two standard errors of the row count. A few huge\n"+
			"rows can put the bytes out by more, and a small tenant can be missed: name it, or raise --sample-tablets.",
		text.Count(res.Total.Sampled, "sampled row"))
	note(res.Wave.Access == plan.BySeek, "The fields before the tenant take few values, so jobs seek to their own rows.")
	note(!res.Narrow && res.Wave.Access == plan.ByScan,
		"The tenant does not lead the key, so each job scans other tenants' rows too. "+
			"Run tenants together, or backfill from a key list.")
	note(res.Total.AddedOps == 0, "Give --writes and --reads to see the load that dual writing adds.")
	note(res.Total.AddedOps > 0, "Writes at stop-write are conditional, until `%s` ends that for their tenant.",
		suggest.Finish.Line(cfg, "TENANT"))
	note(res.Unfit > 0, "Keys that fit no tenant, and would stay in the source: about %s.", humanize.Comma(res.Unfit))
	note(res.Total.Refused > 0, "The layout cannot store %s; `%s` names such keys.",
		text.Count(res.Total.Refused, "sampled row"), suggest.Backfill.Line(cfg, "--dry-run"))
	for _, e := range res.Large {
		fmt.Fprintln(w, troubleMark+output.OneLine(e.Warning))
	}
}
