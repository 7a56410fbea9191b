package command

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// statusWatch shows a status again and again. It outlasts any error but one of usage or
// configuration, as an outage is when somebody is watching.
type statusWatch struct {
	*statusQuery
	list bool
	last *cutover.Status // nil until one has been read
	took time.Duration   // by the last look
	// shown is the text last printed to a pipe, without its heading.
	shown string
}

func (w *statusWatch) run(ctx context.Context, interval time.Duration) error {
	show := w.append
	out, isFile := w.a.env.Stdout.(*os.File)
	if isFile && !w.a.json && term.IsTerminal(int(out.Fd())) && w.a.env.Getenv("TERM") != "dumb" {
		size := func() (int, int, error) { return term.GetSize(int(out.Fd())) }
		screen := &watchScreen{out: out, colour: w.a.env.Getenv("NO_COLOR") == "", size: size}
		defer screen.restore()
		show = func(failure error) error { return screen.draw(w.frame(failure)) }
	}
	for {
		s, err := w.look(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			w.last = s
		case exitCode(err) == exitUsage && w.last == nil:
			return err
		}
		if err := show(err); err != nil {
			return err
		}
		if bt.Sleep(ctx, interval) != nil {
			return nil
		}
	}
}

// look gives up on a read that takes much longer than the last, so that an old view is soon marked.
func (w *statusWatch) look(ctx context.Context) (*cutover.Status, error) {
	began, patience := time.Now(), 5*time.Second+2*w.took
	if w.last != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	s, err := w.read(ctx)
	w.took = time.Since(began)
	return s, err
}

// frame returns the last status that could be read, below the reason why no later one could.
func (w *statusWatch) frame(failure error) string {
	var b strings.Builder
	if failure != nil {
		fmt.Fprintf(&b, "%snot up to date, retrying: %s\n\n", troubleMark, output.OneLine(failure.Error()))
	}
	if w.last != nil {
		w.view(w.last, w.list).render(&b)
	}
	return output.Escape(b.String())
}

// append is for a pipe or a file. It gets a line of JSON for each look, or the text when that has
// changed.
func (w *statusWatch) append(failure error) error {
	if failure != nil {
		w.a.log.Warn("cannot read the status; retrying", "error", failure)
		return nil
	}
	if w.a.json {
		return w.print(w.last, w.list)
	}
	frame := w.frame(nil)
	_, body, _ := strings.Cut(frame, "\n")
	if body == w.shown {
		return nil
	}
	w.shown = body
	_, err := io.WriteString(w.a.env.Stdout, frame+"\n")
	return err
}
