package command

import (
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

var verdictMeanings = map[string]string{
	"equal":     "the application would read the same on both sides",
	"missing":   "the target lacks the row",
	"extra":     "only the target has the row",
	"different": "the two sides differ",
	"in-flight": "the two sides differ while a write is on its way, which is no mismatch",
	"at-home":   "the row lives in the target, so the source no longer matters",
	"excluded":  "the migration leaves this row out",
	"no-slot":   "the target has no place for this key, so the row stays in the source",
}

func (in inspected) render(w io.Writer) {
	t := output.NewTable(w)
	t.Row("key", text.Show(string(in.Key)))
	if in.Tenant == nil {
		t.Row("tenant", "none: the key does not fit the template")
	} else {
		t.Row("tenant", text.Show(string(*in.Tenant))+", at "+string(in.Stage))
	}
	if in.TargetKey != "" {
		t.Row("target row", text.Show(string(in.TargetKey)))
	}
	if in.TargetColumn != "" {
		t.Row("target column", text.Show(string(in.TargetColumn)))
	}
	if in.Problem != "" {
		t.Row("problem", in.Problem)
	}
	t.Row("verdict", in.Verdict+": "+in.meaning())
	t.Row("home", in.Home)
	t.Row("sealed", map[bool]string{true: "yes", false: "no"}[in.Sealed])
	in.intentRows(t, "intents", in.Intents)
	in.intentRows(t, "journal", in.Journal)
	t.Flush()
	fmt.Fprintln(w)
	if len(in.Cells) == 0 {
		fmt.Fprintln(w, "Neither table has a cell of this row.")
		return
	}
	t = output.NewTable(w, "COLUMN", "TIMESTAMP", "STATE", "SOURCE", "TARGET")
	for _, c := range in.Cells {
		stamp := time.UnixMicro(c.Timestamp).UTC().Format("2006-01-02T15:04:05.000000Z")
		t.Row(text.Show(c.Family+":"+string(c.Qualifier)), stamp, c.State, c.Source.show(), c.Target.show())
	}
	t.Flush()
}

func (in inspected) meaning() string {
	differs := in.Verdict == "missing" || in.Verdict == "extra" || in.Verdict == "different"
	if differs && in.Stage.Rung() < tenants.RungVerify {
		return verdictMeanings[in.Verdict] + ", as is to be expected before the sweep"
	}
	return verdictMeanings[in.Verdict]
}

func (in inspected) intentRows(t *output.Table, label string, intents []inspectedIntent) {
	if len(intents) == 0 {
		t.Row(label, "none")
	}
	for _, intent := range intents {
		words := text.Show(string(intent.Key)) + " may be changing until " + phrase.Time(intent.Deadline)
		if intent.Expired {
			words += " (expired, awaiting repair)"
		}
		t.Row(label, words)
		label = ""
	}
}

func (v *inspectedValue) show() string {
	switch {
	case v == nil:
		return "-"
	case v.Value == nil:
		return text.Count(v.Bytes, "byte")
	}
	return strconv.Quote(string(v.Value))
}
