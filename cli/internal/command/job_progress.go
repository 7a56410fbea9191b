package command

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"github.com/btmigrate/btmigrate/cli/internal/terminal"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/jobs"
)

const barSteps = 1000

// progressBar shows a job on a terminal. Elsewhere it is nil, and the job's log lines do instead.
type progressBar struct {
	bar  *progressbar.ProgressBar
	kind jobs.Kind
}

func newProgressBar(a *app, kind jobs.Kind) *progressBar {
	if !terminal.Is(a.env.Stderr) || a.logFormat != "text" {
		return nil
	}
	return barOn(a.stderr, kind)
}

func barOn(w io.Writer, kind jobs.Kind) *progressBar {
	// The library's own rate and time would count only this process, and only since it started.
	return &progressBar{kind: kind, bar: progressbar.NewOptions(barSteps,
		progressbar.OptionSetWriter(w), progressbar.OptionSetWidth(16), progressbar.OptionShowDescriptionAtLineEnd(),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
	)}
}

func (b *progressBar) show(p jobs.Progress) {
	if b == nil {
		return
	}
	pace := fmt.Sprintf("%s rows/s, %s/s", humanize.Comma(int64(p.RowsPerSecond)), size(p.BytesPerSecond))
	if p.Paused {
		pace = "paused"
	} else if p.ETA > 0 {
		pace += fmt.Sprint(", ETA ", p.ETA.Round(time.Second))
	}
	b.bar.Describe(fmt.Sprintf("%s: %s", b.kind, pace))
	_ = b.bar.Set(min(int(p.Fraction*barSteps), barSteps-1)) // a full bar draws no more; a lost frame is harmless
}

func (b *progressBar) close() {
	if b != nil {
		_ = b.bar.Clear() // as for show
	}
}

// logger returns a logger that takes the bar off its line, and leaves progress to it.
func (b *progressBar) logger(log *slog.Logger) *slog.Logger {
	if b == nil {
		return log
	}
	return slog.New(underBar{log.Handler(), b})
}

type underBar struct {
	slog.Handler
	bar *progressBar
}

var _ job.ProgressDisplay = underBar{}

func (underBar) ShowsProgress() {}

func (h underBar) Handle(ctx context.Context, r slog.Record) error {
	h.bar.close()
	return h.Handler.Handle(ctx, r)
}

func (h underBar) WithAttrs(attrs []slog.Attr) slog.Handler {
	return underBar{h.Handler.WithAttrs(attrs), h.bar}
}

func (h underBar) WithGroup(name string) slog.Handler {
	return underBar{h.Handler.WithGroup(name), h.bar}
}
