package finished

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// Options configure a change of families.
type Options struct {
	// Confirm must be the migration's name for a change that removes data. On a large table that an earlier release
	// finished it is needed once for any change, as the word that no translator of that release is left.
	Confirm string
	// Revive relaxes a rule without first removing the cells that had expired under the old one, which takes a
	// scan of the table. Those that are still stored then come back, however long ago they expired.
	Revive bool
	// Workers is how many parts of the table such a scan reads at once. It defaults to 8.
	Workers int
	// DryRun returns what would be done, and changes nothing.
	DryRun bool
}

// Changed is what came of a change of families.
type Changed struct {
	// Done lists the changes in words. It is empty if the table was as asked, and starts with any earlier change
	// that had been interrupted.
	Done []string
	// Purged counts the rows from which cells were removed, as they had expired or their family was dropped.
	Purged int64
	// Next is set if a migration has the table as its source, and has to be told.
	Next string
}

// request is one change, as a function of the families before it.
type request struct {
	// words is the command that asks for it, after "schema".
	words  []string
	family string
	rule   row.GCRule
	// apply returns the family as it is to be, given what it is. Either is nil for none.
	apply func(old *row.Family, dropped bool) (*row.Family, error)
}

// AddFamily adds a family, and returns when every translator takes writes to it. It starts empty, even if one of its
// name was dropped.
func (t *Table) AddFamily(ctx context.Context, name string, rule row.GCRule, opts Options) (Changed, error) {
	req := request{words: []string{"add-family", text.Arg(name)}, family: name, rule: rule}
	if !rule.IsZero() {
		req.words = append(req.words, "--gc", text.Arg(FormatRule(rule)))
	}
	req.apply = func(old *row.Family, _ bool) (*row.Family, error) {
		if old == nil {
			return &row.Family{Name: name, GC: rule}, nil
		}
		if !reflect.DeepEqual(old.GC, rule) {
			return nil, fmt.Errorf("%w: family %s exists, with the rule %s; to change that, run `%s`", config.ErrInvalid,
				name, FormatRule(old.GC), suggest.Schema.Line(t.cfg, "set-gc", text.Arg(name), text.Arg(FormatRule(rule))))
		}
		return old, nil
	}
	return t.change(ctx, req, opts)
}

// SetGC changes a family's rule, and returns when every translator goes by it. A rule that keeps less needs
// [Options.Confirm]. Under one that keeps more, the cells that had expired stay gone.
func (t *Table) SetGC(ctx context.Context, name string, rule row.GCRule, opts Options) (Changed, error) {
	req := request{words: []string{"set-gc", text.Arg(name), text.Arg(FormatRule(rule))}, family: name, rule: rule}
	req.apply = func(old *row.Family, _ bool) (*row.Family, error) {
		if old == nil {
			return nil, t.errNoFamily(name)
		}
		changed := *old
		changed.GC = rule
		return &changed, nil
	}
	return t.change(ctx, req, opts)
}

// DropFamily drops a family and removes its cells, for which it needs [Options.Confirm].
func (t *Table) DropFamily(ctx context.Context, name string, opts Options) (Changed, error) {
	req := request{words: []string{"drop-family", text.Arg(name)}, family: name}
	req.apply = func(old *row.Family, dropped bool) (*row.Family, error) {
		if old == nil && !dropped && !t.native() { // a plain table does not remember what it had
			return nil, t.errNoFamily(name)
		}
		return nil, nil
	}
	return t.change(ctx, req, opts)
}

func (t *Table) errNoFamily(name string) error {
	return fmt.Errorf("%w: the table has no family %s; `%s` lists those that it has",
		config.ErrInvalid, name, suggest.Schema.Line(t.cfg))
}

var familySyntax = regexp.MustCompile(`^[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,63}$`)

func (t *Table) checkRequest(req request, opts Options) error {
	var problem string
	renamed, displaced := t.m.Mapper.Names.Displaced(req.family)
	switch err := checkRule(req.rule); {
	case !familySyntax.MatchString(req.family):
		problem = fmt.Sprintf("%.80q is not a family name (1 to 64 letters, digits, '-', '_' and '.')", req.family)
	case req.family == meta.Family:
		problem = fmt.Sprintf("family %s is btmigrate's own, and says how the table is to be read", meta.Family)
	case t.m.Mapper.Rules.Family(req.family):
		problem = fmt.Sprintf("family %s is excluded, so translators discard its cells: use another name", req.family)
	case displaced:
		problem = fmt.Sprintf("%s is where the table stores the application's family %s: say %[2]s, or use another name",
			req.family, renamed)
	case err != nil:
		problem = "the GC rule is not valid: " + err.Error()
	case opts.Workers < 0:
		problem = fmt.Sprintf("%d is no number of workers", opts.Workers)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", config.ErrInvalid, problem)
}

// after returns the families that req makes of from.
func (req request) after(from row.Schema, dropped []string) (row.Schema, error) {
	family, err := req.apply(from.Family(req.family), slices.Contains(dropped, req.family))
	if err != nil {
		return row.Schema{}, err
	}
	to := from
	to.Families = slices.DeleteFunc(slices.Clone(from.Families), func(f row.Family) bool { return f.Name == req.family })
	if family != nil {
		to.Families = append(to.Families, *family)
	}
	slices.SortFunc(to.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	return to, nil
}

func (req request) String() string { return strings.Join(req.words, " ") }

func same(a, b row.Schema) bool {
	return slices.EqualFunc(a.Families, b.Families, func(a, b row.Family) bool { return reflect.DeepEqual(a, b) })
}
