package command

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/testing/demo"
)

func demoCommand(a *app) *cobra.Command {
	var opts demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a whole migration under live traffic on the embedded emulator",
		Long: `Migrate three tenants of a generated analytics table to the pack layout, with a rollback on the
way, while an application reads and writes through two proxies and checks every answer.

It needs no file, network or credentials. Its figures are measured, and it exits 1 if any request
fails or any answer is wrong. Bytes are those of keys, column names, timestamps and values, the
proxies' own cells included, before any compression by Bigtable.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if opts.Users < 4 || opts.Users > 5000 {
				return usagef("--users is %d, and must be between 4 and 5000", opts.Users)
			}
			if a.verbose {
				opts.Logger = a.log
			}
			if !a.json {
				out := output.Text(a.env.Stdout)
				opts.OnStart = func(s demo.Setting) { renderDemoSetting(out, s) }
				opts.OnStep = func(s demo.Step) { fmt.Fprintf(out, "  %-33s %s\n", s.Command, s.Outcome) }
			}
			res, err := demo.Run(cmd.Context(), opts)
			if res.Traffic.Requests() == 0 {
				return err
			}
			result := demoResult{res, res.Elapsed.Seconds()}
			return a.conclude(err, result, func(w io.Writer) { renderDemoFigures(w, res) })
		},
	}
	cmd.Flags().IntVar(&opts.Users, "users", demo.DefaultUsers, "generate `N` users for each tenant")
	return cmd
}

type demoResult struct {
	demo.Result
	Seconds float64 `json:"seconds"`
}

func renderDemoSetting(w io.Writer, s demo.Setting) {
	fmt.Fprintf(w, "Packing %s of %s into a row per user,\nwhile an application reads and writes through %s.\n\n",
		text.Count(s.Before.Rows, "row"), strings.Join(s.Tenants, ", "), text.Count(s.Proxies, "proxy"))
}

func renderDemoFigures(w io.Writer, res demo.Result) {
	fmt.Fprintln(w)
	t, traffic := output.NewTable(w), res.Traffic
	t.Row("Requests", fmt.Sprintf("%s in %.1f s (%s, %s)", humanize.Comma(traffic.Requests()), res.Elapsed.Seconds(),
		text.Count(traffic.Reads, "read"), text.Count(traffic.Writes, "write")))
	t.Row("Failures", humanize.Comma(traffic.Failed))
	t.Row("Wrong answers", humanize.Comma(traffic.Wrong))
	if res.Shadow.Compared > 0 { // rounded down, so that only a perfect rate shows as 100%
		percent := math.Floor(res.Shadow.MatchRate*1e4) / 100
		t.Row("Match rate", fmt.Sprintf("%g%% of %s", percent, text.Count(res.Shadow.Compared, "shadow read")))
	}
	if res.After.Rows > 0 {
		t.Row("Bytes", fmt.Sprintf("%s before, %s after (%.0f%%)", humanize.Bytes(uint64(res.Before.Bytes)),
			humanize.Bytes(uint64(res.After.Bytes)), 100*float64(res.After.Bytes)/float64(res.Before.Bytes)))
	}
	t.Flush()
}
