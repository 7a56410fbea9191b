package command

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func inspectCommand(a *app) *cobra.Command {
	var (
		values   bool
		encoding string
	)
	cmd := &cobra.Command{
		Use:   "inspect KEY",
		Short: "Compare one row in the source and the target",
		Long: `Show the source row of a key beside the decoded target row, with their difference and the row's
intents, journal entries, seal and home. It changes nothing, and exits with 0 whatever it finds.

Cells are shown by their size. Their values appear only with --values.`,
		Example: "  migratectl inspect 'acme#u1#2026-01'\n  migratectl inspect --encoding hex 61636d652300ff2331 --values",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := text.Encoding(encoding).Decode(args[0])
			if err != nil {
				return usagef("cannot read the key as %s: %w", encoding, err)
			}
			found, err := a.inspect(cmd.Context(), key)
			if err != nil {
				return err
			}
			result := newInspected(found, values)
			return a.print(result, result.render)
		},
	}
	cmd.Flags().BoolVar(&values, "values", false, "show the cells' values")
	cmd.Flags().StringVar(&encoding, "encoding", "text",
		"`ENCODING` of KEY: text, hex, base64, or percent as in JSON results")
	completeWith(cmd, "encoding", text.Encodings()...)
	return cmd
}

// inspected is a row as inspect prints it. It holds values only if they were asked for.
type inspected struct {
	Key          output.Name       `json:"key"`
	Tenant       *output.Name      `json:"tenant"`
	Stage        tenants.Stage     `json:"stage,omitempty"`
	TargetKey    output.Name       `json:"target_key,omitempty"`
	TargetColumn output.Name       `json:"target_column,omitempty"`
	Problem      string            `json:"problem,omitempty"`
	Verdict      string            `json:"verdict"`
	Home         string            `json:"home"`
	Sealed       bool              `json:"sealed"`
	Intents      []inspectedIntent `json:"intents"`
	Journal      []inspectedIntent `json:"journal"`
	Cells        []inspectedCell   `json:"cells"`
}

type inspectedIntent struct {
	Key      output.Name `json:"key"`
	Deadline time.Time   `json:"deadline"`
	Expired  bool        `json:"expired"`
}

type inspectedCell struct {
	Family    string          `json:"family"`
	Qualifier output.Name     `json:"qualifier"`
	Timestamp int64           `json:"timestamp"`
	State     string          `json:"state"`
	Source    *inspectedValue `json:"source"`
	Target    *inspectedValue `json:"target"`
}

type inspectedValue struct {
	Bytes int    `json:"bytes"`
	Value []byte `json:"value_base64,omitzero"`
}

func newInspected(in *status.Inspection, values bool) inspected {
	intents := func(list []status.Intent) []inspectedIntent {
		out := make([]inspectedIntent, len(list))
		for i, intent := range list {
			out[i] = inspectedIntent{Key: output.Name(intent.Key), Deadline: intent.Deadline, Expired: intent.Expired}
		}
		return out
	}
	value := func(c *row.Cell) *inspectedValue {
		if c == nil {
			return nil
		}
		v := &inspectedValue{Bytes: len(c.Value)}
		if values {
			v.Value = append([]byte{}, c.Value...)
		}
		return v
	}
	out := inspected{
		Key: output.Name(in.Key), Stage: in.Stage,
		TargetKey: output.Name(in.Slot.Row), TargetColumn: output.Name(in.Slot.Column),
		Problem: in.Problem, Verdict: in.Verdict, Home: "source", Sealed: in.Sealed,
		Intents: intents(in.Intents), Journal: intents(in.Journal), Cells: make([]inspectedCell, len(in.Cells)),
	}
	if in.Fits {
		out.Tenant = new(output.Name(in.Tenant))
	}
	if in.AtHome {
		out.Home = "target"
	}
	for i, p := range in.Cells {
		c := p.Cell()
		out.Cells[i] = inspectedCell{
			Family: c.Family, Qualifier: output.Name(c.Qualifier), Timestamp: c.Timestamp,
			State: p.State, Source: value(p.Source), Target: value(p.Target),
		}
	}
	return out
}
