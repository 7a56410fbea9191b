package command

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/width"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// watchScreen redraws a terminal's alternate screen. Between frames it leaves no other mode changed,
// so the terminal stays usable even if the process is suspended or killed.
type watchScreen struct {
	out     io.Writer
	size    func() (columns, lines int, err error)
	colour  bool
	entered bool
}

func (s *watchScreen) draw(frame string) error {
	const (
		enter      = "\x1b[?1049h"
		home       = "\x1b[H"
		noWrap     = "\x1b[?7l"
		wrap       = "\x1b[?7h"
		clearLine  = "\x1b[2K"
		clearBelow = "\x1b[J"
	)
	columns, height, err := s.size()
	if err != nil || columns == 0 || height == 0 {
		columns = 80
		height = 24
	}
	var b strings.Builder
	if !s.entered {
		s.entered = true
		b.WriteString(enter)
	}
	lines := s.fit(frame, columns)
	footer := "Ctrl-C quits."
	if room := height - 1; len(lines) > room {
		lines, footer = lines[:room], fmt.Sprintf("%s more without --watch. %s", text.Count(len(lines)-room, "line"), footer)
	}
	b.WriteString(home + noWrap)
	for _, line := range lines {
		b.WriteString(clearLine + line + "\n")
	}
	b.WriteString(clearBelow + s.paint("2", footer) + wrap)
	_, err = io.WriteString(s.out, b.String())
	return err
}

func (s *watchScreen) restore() {
	if s.entered {
		_, _ = io.WriteString(s.out, "\x1b[?1049l") // the terminal may be gone
	}
}

func (s *watchScreen) paint(style, line string) string {
	if !s.colour || style == "" {
		return line
	}
	return "\x1b[" + style + "m" + line + "\x1b[m"
}

// fit returns the lines of frame, folded to the screen's width and coloured.
func (s *watchScreen) fit(frame string, columns int) (lines []string) {
	for line := range strings.SplitSeq(strings.TrimSuffix(frame, "\n"), "\n") {
		style := ""
		switch words := strings.TrimLeft(line, " "); {
		case strings.HasPrefix(line, troubleMark):
			style = "1;31"
		case strings.HasPrefix(words, "SHUT "):
			style = "33"
		case strings.HasPrefix(words, "next"):
			style = "36"
		}
		for _, part := range foldLine(line, columns) {
			lines = append(lines, s.paint(style, part))
		}
	}
	return lines
}

// foldLine breaks line at spaces, or anywhere if it must, and indents what it carries over.
func foldLine(line string, columns int) (parts []string) {
	indent := strings.Repeat(" ", min(len(line)-len(strings.TrimLeft(line, " "))+4, columns/4))
	for {
		end := fittingPrefix(line, max(columns, 4))
		if end == len(line) {
			return append(parts, line)
		}
		if space := strings.LastIndexByte(line[:end+1], ' '); space > end/2 {
			end = space
		}
		parts = append(parts, strings.TrimRight(line[:end], " "))
		line = indent + strings.TrimLeft(line[end:], " ")
	}
}

// fittingPrefix returns how many bytes of line fit in that many columns.
func fittingPrefix(line string, columns int) int {
	for i, r := range line {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns--
		}
		columns--
		if columns < 0 {
			return i
		}
	}
	return len(line)
}
