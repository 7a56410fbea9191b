package command

import (
	"fmt"
	"io"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// printRanges says which of the application's ranges the layout would refuse.
func (res planResult) printRanges(w io.Writer) {
	if len(res.Ranges) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := output.NewTable(w, "RANGES WITHIN", "LAYOUT", "LAST SEEN", "READ BY")
	for _, kind := range res.Ranges {
		verdict := "serves"
		if kind.Refusal != "" {
			verdict = "refuses"
		}
		t.Row(kind.Within, verdict, kind.Last.Format("2006-01-02 15:04 MST"), text.Some(kind.Services))
	}
	t.Flush()
	for _, kind := range res.Ranges {
		if kind.Refusal != "" {
			fmt.Fprintln(w, troubleMark+kind.Within+": "+output.OneLine(kind.Refusal))
		}
	}
}
