package finished

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// changer carries out one request.
type changer struct {
	*Table
	req    request
	opts   Options
	result Changed
}

func (t *Table) change(ctx context.Context, req request, opts Options) (Changed, error) {
	if err := t.checkRequest(req, opts); err != nil {
		return Changed{}, err
	}
	r, err := t.read(ctx)
	if err != nil {
		return Changed{}, err
	}
	c := &changer{Table: t, req: req, opts: opts}
	if t.native() {
		err = c.changePlain(ctx)
	} else {
		err = c.changeTranslated(ctx, r)
	}
	if successor := r.revision().Successor; successor != nil && len(c.result.Done) > 0 {
		c.result.Next = fmt.Sprintf("run `migratectl init` with the file of migration %q", successor.Name)
	}
	return c.result, err
}

// changePlain changes a table whose families are the application's. Translators pass on whatever it has.
func (c *changer) changePlain(ctx context.Context) error {
	from, err := c.stored(ctx)
	if err != nil {
		return err
	}
	to, err := c.req.after(from, nil)
	if err != nil || same(from, to) {
		return err
	}
	if err := c.confirmRemoval(removes(from, to)); err != nil {
		return err
	}
	switch family := to.Family(c.req.family); {
	case c.opts.DryRun:
	case family == nil:
		err = c.admin.DropProtectedFamily(ctx, c.req.family)
	case from.Family(family.Name) == nil:
		err = c.admin.AddFamily(ctx, *family)
	default:
		err = c.admin.SetGC(ctx, *family)
	}
	if err == nil {
		c.result.Done = append(c.result.Done, c.req.String())
	}
	return err
}

func removes(from, to row.Schema) bool {
	return len(absent(from, to))+len(eval.FamiliesKeepingMore(from, to)) > 0
}

func (c *changer) confirmRemoval(removal bool) error {
	if !removal {
		return nil
	}
	return c.confirm(fmt.Sprintf("this removes data of family %s for good", c.req.family))
}

func (c *changer) confirm(why string) error {
	if c.opts.DryRun || c.opts.Confirm == c.cfg.Name {
		return nil
	}
	return &tenants.Refusal{
		Gate: tenants.GateConfirm, Reason: why + ", and needs the migration's name as confirmation",
		Next: suggest.Schema.Line(c.cfg, c.req.String(), "--confirm "+text.Arg(c.cfg.Name)),
	}
}

// changeTranslated resumes the change if it has begun. Otherwise it first ends any other that translators have
// seen something of. One that they have not gives way, so that a long purge holds nobody up.
func (c *changer) changeTranslated(ctx context.Context, r reading) error {
	if pending := r.revision().Change; pending != nil {
		asked := pending.What == c.req.String() && (pending.Revive == c.opts.Revive || pending.Step != marks.StepPrepare)
		if asked || pending.Step != marks.StepPrepare {
			if err := c.complete(ctx, pending); err != nil || asked {
				return err
			}
			return c.afterPending(ctx, r)
		}
	}
	change, err := c.plan(ctx, r)
	if err != nil || change == nil {
		return err
	}
	if err := c.begin(ctx, r, change); err != nil {
		return err
	}
	return c.complete(ctx, change)
}

func (c *changer) afterPending(ctx context.Context, before reading) error {
	if c.opts.DryRun {
		return c.planOnly(before.revision().Change.To)
	}
	r, err := c.read(ctx)
	if err != nil {
		return err
	}
	return c.changeTranslated(ctx, r)
}

func (c *changer) planOnly(from row.Schema) error {
	to, err := c.req.after(from, nil)
	if err == nil && !same(from, to) {
		c.result.Done = append(c.result.Done, c.req.String())
	}
	return err
}

// plan returns the change that the request needs, or nil. It needs one even for the families that are in force if
// Bigtable's have been tampered with, or if another change is to be called off.
func (c *changer) plan(ctx context.Context, r reading) (*marks.Change, error) {
	from := r.state.Schema
	to, err := c.req.after(from, r.state.Dropped)
	if err != nil {
		return nil, err
	}
	if len(c.m.Mapper.Rules.Schema(to).Families) == 0 {
		return nil, fmt.Errorf("%w: %s is the table's last family: add another first, or delete the table",
			config.ErrInvalid, c.req.family)
	}
	drift, err := c.drift(ctx, to)
	if err != nil {
		return nil, err
	}
	if same(from, to) && len(drift.short)+len(drift.excess) == 0 && r.revision().Change == nil {
		return nil, nil
	}
	if err := c.refuseForeign(ctx, r, to); err != nil {
		return nil, err
	}
	table, err := c.admin.Describe(ctx)
	if err != nil {
		return nil, err
	}
	change := &marks.Change{
		ID: rand.Text(), What: c.req.String(), From: from, To: to, Step: marks.StepPrepare,
		Revive: c.opts.Revive, Protected: table.DeletionProtection,
	}
	return change, c.confirmRemoval(removes(from, to))
}

// refuseForeign refuses to take over a family that somebody has created in the table and written to directly. Its
// cells are not in the layout's form, and would make their rows unreadable.
func (c *changer) refuseForeign(ctx context.Context, r reading, to row.Schema) error {
	before, err := c.drift(ctx, r.state.Schema)
	if err != nil {
		return err
	}
	want, err := c.storing(to)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(before.foreign, func(name string) bool { return want.Family(name) == nil }) {
		used, err := c.holdsCells(ctx, name)
		if err != nil {
			return err
		}
		if used {
			return &tenants.Refusal{
				Gate: "schema", Reason: fmt.Sprintf("%s has a family %s that no translator wrote", c.cfg.Target.Name(), name),
				Next: "use another name",
			}
		}
	}
	return nil
}

// begin records a change, from when translators of earlier releases no longer start.
func (c *changer) begin(ctx context.Context, r reading, change *marks.Change) error {
	if c.opts.DryRun {
		return nil
	}
	vouched, err := c.lookForEarlier(ctx, r.definition)
	if err != nil {
		return err
	}
	_, err = c.revise(ctx, func(revision *marks.Revision) (bool, error) {
		pending := revision.Change
		switch {
		case pending != nil && pending.ID == change.ID:
			return false, nil
		case !same(revision.Families.Schema, change.From) || (pending != nil && pending.Step != marks.StepPrepare):
			return false, c.overtaken()
		}
		revision.Change = change
		revision.Earlier = revision.Earlier && !vouched
		return true, nil
	})
	return err
}

// lookForEarlier refuses while a translator of an earlier release is seen to write. It reports whether the operator
// has vouched that none is left, as they must for a table that is too large to watch whole.
func (c *changer) lookForEarlier(ctx context.Context, d *marks.Definition) (vouched bool, err error) {
	if !d.Revision.Earlier {
		return false, nil
	}
	watch, err := follow.NewWatch(ctx, c.m.Tables, c.m.Tables.Target)
	if err == nil && !watch.Whole {
		err = c.confirm("translators of the release that finished this table would not follow, and may destroy " +
			"cells; only some rows can be watched for them, so this takes your word that none is left")
	}
	if err != nil {
		return false, err
	}
	c.cfg.Logger.InfoContext(ctx, "watching for translators of an earlier release; one that is idle cannot be seen",
		"for", d.Timing().Lease)
	return !watch.Whole, watch.For(ctx, d.Timing())
}

func (c *changer) overtaken() error {
	return &tenants.Refusal{
		Gate: "schema", Reason: "another command has changed the families meanwhile",
		Next: suggest.Schema.Line(c.cfg) + ", and then this again if it is still wanted",
	}
}
