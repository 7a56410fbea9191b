package finished_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

const day = 24 * time.Hour

var confirmed = finished.Options{Confirm: "users"}

// prefixed is a user's layout, with an option. It stores each family under another name.
type prefixed struct {
	layout.Keys
	prefix string
}

func init() {
	must(layout.Register("prefixed", 3, func(spec layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return prefixed{Keys: keys, prefix: spec.Options["prefix"]}, nil
	}))
}

func (p prefixed) Schema(source row.Schema) (target row.Schema, _ error) {
	for _, f := range source.Families {
		target.Families = append(target.Families, row.Family{Name: p.prefix + f.Name})
	}
	return target, nil
}

func (p prefixed) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	for _, c := range source.Cells {
		c.Family = p.prefix + c.Family
		dst = append(dst, c)
	}
	return dst, nil
}

func (p prefixed) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	for _, c := range stored {
		c.Family = strings.TrimPrefix(c.Family, p.prefix)
		dst = append(dst, c)
	}
	return dst, nil
}

var (
	own     = config.Layout{Kind: "prefixed", Options: map[string]string{"prefix": "x_", `odd "é`: "a=b c"}}
	layouts = map[string]config.Layout{
		"copy": testbed.Copy, "salted": testbed.Salted, "pack": testbed.Pack, "pack v1": testbed.PackV1, "own": own,
	}
)

// run runs test on a finished table whose source and control tables are gone. Family "t" keeps cells for 30 days.
func run(t *testing.T, l config.Layout, test func(*testing.T, *testbed.Bed)) {
	testbed.Run(t, options(l), func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 2, "acme", "globex")
		b.Finish()
		for _, id := range []string{testbed.Source, testbed.Control, testbed.Journal} {
			b.DeleteTable(id)
		}
		test(t, b)
	})
}

func options(l config.Layout) testbed.Options {
	families := map[string]bigtable.Family{"d": {}, "e": {}, "t": {GCPolicy: bigtable.MaxAgePolicy(30 * day)}}
	return testbed.Options{Layout: l, Families: families, Configure: func(cfg *config.Config) {
		// Few polls fit into each wait, which keeps the tests cheap.
		cfg.Timing = config.Timing{
			Poll: time.Second, Lease: 4 * time.Second, WriteTimeout: time.Second, Grace: time.Second, MaxStale: time.Hour,
		}
	}}
}

func eachLayout(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	for name, l := range layouts {
		t.Run(name, func(t *testing.T) { run(t, l, test) })
	}
}

// put writes a cell of that age.
func put(b *testbed.Bed, table testbed.Table, key, family, column string, age time.Duration) error {
	mut := bigtable.NewMutation()
	mut.Set(family, column, bigtable.Time(time.Now().Add(-age)).TruncateToMilliseconds(), []byte("value of "+column))
	return table.Apply(b.Ctx, key, mut)
}

func wantColumns(b *testbed.Bed, table testbed.Table, key, family string, want ...string) {
	b.T.Helper()
	r, err := table.ReadRow(b.Ctx, key)
	b.Must(err)
	var got []string
	for _, c := range r[family] {
		got = append(got, strings.TrimPrefix(c.Column, family+":"))
	}
	if !slices.Equal(got, want) {
		b.T.Errorf("family %s of %s has %q, want %q", family, key, got, want)
	}
}

func wantRefusal(t *testing.T, err error, gate tenants.Gate, words string) {
	t.Helper()
	refusal, ok := errors.AsType[*tenants.Refusal](err)
	if !ok || refusal.Gate != gate || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want a refusal by %s with %q", err, gate, words)
	}
}

func wantInvalid(t *testing.T, err error, words string) {
	t.Helper()
	if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an invalid request with %q", err, words)
	}
}

// findings returns what doctor does not pass.
func findings(b *testbed.Bed, cfg config.Config) string {
	checks, err := cutover.Doctor(b.Ctx, cfg)
	b.Must(err)
	var found []string
	for _, c := range checks {
		if c.Status == status.CheckFailed || c.Status == status.CheckWarning {
			found = append(found, c.Name+" "+string(c.Status)+": "+c.Detail)
		}
	}
	return strings.Join(found, "\n")
}

func TestAFinishedTableCanBeLookedAt(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *testbed.Bed) {
		if found := findings(b, b.FinishedAs("doctor")); found != "" {
			t.Errorf("doctor finds %s", found)
		}
		if done, err := cutover.Init(b.Ctx, b.FinishedAs("init")); err != nil || len(done) > 0 {
			t.Errorf("init did %q, %v", done, err)
		}
		table := b.Finished()
		s, err := table.Status(b.Ctx, "acme")
		if err != nil || !s.Finished || len(s.Warnings) > 0 || s.Tenants[0].Stage != tenants.Finished {
			t.Errorf("the status is %+v, %v", s, err)
		}
		const key = "acme#u0001#p01"
		in, err := table.Inspect(b.Ctx, key)
		if err != nil || !in.AtHome || len(in.Cells) != 1 || string(in.Cells[0].Target.Value) != key {
			t.Errorf("the inspection is %+v, %v", in, err)
		}
	})
}

func TestInitIgnoresNoChange(t *testing.T) {
	testbed.Run(t, options(testbed.Pack), func(t *testing.T, b *testbed.Bed) {
		b.Finish()
		initWith := func(edit func(*config.Config)) error {
			cfg := b.FinishedAs("init")
			edit(&cfg)
			_, err := cutover.Init(b.Ctx, cfg)
			return err
		}
		unchanged := func(*config.Config) {}
		wantInvalid(t, initWith(func(cfg *config.Config) { cfg.Layout.Key = "{tenant}#" }), "written with layout")
		wantInvalid(t, initWith(func(cfg *config.Config) { cfg.Exclude.Families = []string{"e"} }), "exclusions")
		wantRefusal(t, initWith(func(cfg *config.Config) { cfg.Timing.Lease *= 2 }), "finished", "timings")

		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "notes"))
		wantRefusal(t, initWith(unchanged), "finished", "notes is new")
		wantRefusal(t, initWith(func(cfg *config.Config) { cfg.Finished = false }), "finished", "notes is new")
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Target, "notes"))
		wantRefusal(t, initWith(unchanged), "finished", "which the layout does not use")
		_, err := b.Finished().AddFamily(b.Ctx, "notes", row.GCRule{}, finished.Options{})
		b.Must(err)
		b.Must(initWith(unchanged))

		b.Must(b.Admin.SetGCPolicy(b.Ctx, testbed.Target, "t", bigtable.MaxAgePolicy(day)))
		found := findings(b, b.FinishedAs("doctor"))
		if !strings.Contains(found, "failed: the table collects cells of family t too soon") {
			t.Errorf("doctor finds %q", found)
		}
		b.Must(initWith(unchanged))
		if found := findings(b, b.FinishedAs("doctor")); found != "" {
			t.Errorf("doctor finds %s", found)
		}
	})
}

func TestBadRequestsChangeNothing(t *testing.T) {
	run(t, testbed.Pack, func(t *testing.T, b *testbed.Bed) {
		table := b.Finished()
		_, err := table.DropFamily(b.Ctx, meta.Family, confirmed)
		wantInvalid(t, err, "btmigrate's own")
		_, err = table.DropFamily(b.Ctx, "typo", confirmed)
		wantInvalid(t, err, "no family typo")
		_, err = table.SetGC(b.Ctx, "typo", row.GCRule{}, confirmed)
		wantInvalid(t, err, "no family typo")
		_, err = table.AddFamily(b.Ctx, "a b", row.GCRule{}, confirmed)
		wantInvalid(t, err, "not a family name")
		_, err = table.AddFamily(b.Ctx, "t", row.GCRule{}, confirmed)
		wantInvalid(t, err, "schema set-gc t never")
		_, err = table.AddFamily(b.Ctx, "x", row.GCRule{MaxAge: day, MaxVersions: 1}, confirmed)
		wantInvalid(t, err, "exactly one")
		_, err = table.SetGC(b.Ctx, "t", row.GCRule{MaxAge: day}, finished.Options{Confirm: "wrong"})
		wantRefusal(t, err, tenants.GateConfirm, "schema set-gc t 'maxage=1d' --confirm users")
		changed, err := table.DropFamily(b.Ctx, "t", finished.Options{DryRun: true})
		if err != nil || !slices.Equal(changed.Done, []string{"drop-family t"}) {
			t.Errorf("the dry run gave %+v, %v", changed, err)
		}
		_, err = finished.Open(b.Ctx, b.Config)
		wantInvalid(t, err, "finished: true")
		schema, err := table.Schema(b.Ctx)
		if err != nil || len(schema.Families) != 3 || schema.Families[2].GC.MaxAge != 30*day || schema.Changing != "" {
			t.Errorf("the schema is %+v, %v", schema, err)
		}
	})
}
