package command

import (
	"bytes"
	"context"
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

//go:embed report.html
var reportTemplate string

func reportCommand(a *app) *cobra.Command {
	var (
		output string
		since  time.Duration
	)
	cmd := &cobra.Command{
		Use:   "report [TENANT...]",
		Short: "Write an HTML page for a go/no-go decision",
		Long: `Write one HTML page that says whether the tenants can go on to their next stage, and shows why: gates,
match rate and latency over time, jobs, what was left out, and history.

The page has no scripts and loads nothing. It holds tenant names and the keys of failed rows, but no
cell values. The command exits with 0 whatever the verdict.`,
		Example: "  migratectl report\n  migratectl report acme globex --output wave-2.html",
	}
	q := &statusQuery{a: a, selection: a.addSelection(cmd)}
	cmd.Flags().StringVarP(&output, "output", "o", "",
		"write the page to `FILE`, or to stdout if that is - (default NAME-report.html)")
	cmd.Flags().DurationVar(&since, "since", 48*time.Hour, "chart the last `DURATION`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		q.args = args
		switch {
		case since <= 0:
			return usagef("--since must be positive, not %v", since)
		case output == "-" && a.json:
			return usagef("--json and --output - both need stdout")
		}
		page, err := q.page(cmd.Context(), since)
		if err != nil {
			return err
		}
		if output == "" {
			output = page.Migration + "-report.html"
		}
		return a.writeReport(page, output)
	}
	return cmd
}

func (q *statusQuery) page(ctx context.Context, since time.Duration) (*reportPage, error) {
	driver, err := q.a.driver(ctx) // first, as it refuses a finished table's file, which a status takes
	if err != nil {
		return nil, err
	}
	s, err := q.read(ctx)
	if err != nil {
		return nil, err
	}
	samples, err := driver.Timeline(ctx, s.Time.Add(-since), chartSamples)
	if err != nil {
		return nil, err
	}
	history, err := driver.History(ctx, q.picked.Names...)
	if err != nil {
		return nil, err
	}
	return newReportPage(s, samples, history, q.picked.Given), nil
}

func (a *app) writeReport(page *reportPage, path string) error {
	layout, err := template.New("report").Funcs(template.FuncMap{
		"phrase":  func() phrases { return phrase },
		"name":    text.Show,
		"line":    output.OneLine,
		"comma":   func(n int) string { return humanize.Comma(int64(n)) },
		"comma64": humanize.Comma,
	}).Parse(reportTemplate)
	if err != nil {
		return err
	}
	var html bytes.Buffer
	if err := layout.Execute(&html, page); err != nil {
		return err
	}
	if path == "-" {
		_, err := html.WriteTo(a.env.Stdout)
		return err
	}
	//nolint:gosec // the page is for sharing, so the umask decides
	if err := os.WriteFile(path, html.Bytes(), 0o666); err != nil {
		return fmt.Errorf("write the report: %w", err)
	}
	result := map[string]string{"file": path, "verdict": page.Verdict.ID, "summary": page.Verdict.Summary}
	return a.print(result, func(w io.Writer) {
		fmt.Fprintf(w, "%s. %s\nwrote %s\n", page.Verdict.Title, page.Verdict.Summary, text.Show(path))
	})
}
