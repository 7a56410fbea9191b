package cutover_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

func renamingTo(names map[string]string) testbed.Options {
	return testbed.Options{Configure: func(cfg *config.Config) { cfg.Rename.Families = names }}
}

func familiesIn(info *bigtable.TableInfo) (names []string) {
	for _, family := range info.FamilyInfos {
		names = append(names, family.Name)
	}
	slices.Sort(names)
	return names
}

func wantStoredFamilies(b *testbed.Bed, table string, want ...string) {
	b.T.Helper()
	info, err := b.Admin.TableInfo(b.Ctx, table)
	b.Must(err)
	if got := familiesIn(info); !slices.Equal(got, want) {
		b.T.Errorf("%s has the families %q, want %q", table, got, want)
	}
}

func wantRowIn(b *testbed.Bed, table testbed.Table, key, family string) {
	b.T.Helper()
	r, err := table.ReadRow(b.Ctx, key)
	b.Must(err)
	delete(r, "_btm")
	if got := slices.Collect(maps.Keys(r)); !slices.Equal(got, []string{family}) {
		b.T.Errorf("row %s has the families %q, want %s", key, got, family)
	}
}

func wantInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want %q", err, cause)
	}
}

func TestInitRefusesARenameThatDoesNotFitTheSource(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		for cause, names := range map[string]map[string]string{
			"cannot be merged":         {"d": "e"},
			"the source does not have": {"x": "y"},
		} {
			b.Config.Rename.Families = names
			_, err := cutover.Init(b.Ctx, b.Config)
			wantInvalid(t, err, cause)
		}
	})
}

func TestRenamedFamiliesFollowTheSources(t *testing.T) {
	testbed.Run(t, renamingTo(map[string]string{"d": "data", "e": "events"}), func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(2, 2, "a"), b.App("app")
		b.Migrate(tenants.SwitchRead, "a")
		wantRowIn(b, b.Table(testbed.Target), keys[0], "data")
		wantRowIn(b, app, keys[0], "d")

		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "data"))
		_, err := cutover.Init(b.Ctx, b.Config)
		wantInvalid(t, err, "family d is renamed to data")
		b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "data"))

		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "more"))
		b.Must(b.Admin.DeleteColumnFamily(b.Ctx, testbed.Source, "e"))
		wantStoredFamilies(b.Init(), testbed.Target, "_btm", "data", "more")
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "e"))
		wantStoredFamilies(b.Init(), testbed.Target, "_btm", "data", "events", "more")

		forgetful := b.As("forgetful")
		forgetful.Rename = config.Rename{}
		_, err = dualwrite.Open(b.Ctx, forgetful)
		wantInvalid(t, err, "renaming d:data,e:events")
	})
}

func TestAnAmendmentClearsFamiliesByTheirOldNames(t *testing.T) {
	opts := renamingTo(map[string]string{"d": "data"})
	opts.Prepare = func(b *testbed.Bed) {
		b.CreateTable(testbed.Target, map[string]bigtable.Family{"data": {}, "theirs": {}})
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "a")
		event := bigtable.NewMutation()
		event.Set("e", "c", 1000, nil)
		b.Must(b.Table(testbed.Source).Apply(b.Ctx, keys[1], event))
		b.Migrate(tenants.Replicate, "a")
		b.Backfill("a")

		b.Config.Rename.Families = map[string]string{"d": "e", "e": "extra"}
		_, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: "users"})
		b.Must(err)
		wantStoredFamilies(b, testbed.Target, "_btm", "data", "e", "extra", "theirs")
		if left := b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("a#")); len(left) > 0 {
			t.Errorf("cells of the old names would pass for those of the new: %q", left)
		}
		b.Backfill("a")
		wantRowIn(b, b.Table(testbed.Target), keys[0], "e")

		b.Config.Rename = config.Rename{} // the log says what there is to clear
		_, err = cutover.Abort(b.Ctx, b.Config, cutover.AbortOptions{Confirm: "users"})
		b.Must(err)
		wantStoredFamilies(b, testbed.Target, "data", "theirs")
	})
}

func TestAFinishedTableKeepsItsRenames(t *testing.T) {
	testbed.Run(t, renamingTo(map[string]string{"d": "e", "e": "events"}), func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "a")
		b.Finish()
		translator := b.Translator("translator")
		b.Set(translator, keys[0], "new")
		wantRowIn(b, translator, keys[0], "d")
		wantRowIn(b, b.Table(testbed.Target), keys[0], "e")
		wantRowIn(b, translator.Client.Open(testbed.Target), keys[0], "e")

		admin, err := translator.Proxy.AdminClient(b.Ctx)
		b.Must(err)
		info, err := admin.TableInfo(b.Ctx, testbed.Source)
		b.Must(err)
		if got := familiesIn(info); !slices.Equal(got, []string{"d", "e"}) {
			t.Errorf("the application is told of the families %q", got)
		}

		byNewName := bigtable.NewMutation()
		byNewName.Set("events", "c", 1000, nil)
		if err := translator.Apply(b.Ctx, keys[0], byNewName); err == nil || !strings.Contains(err.Error(), `"events"`) {
			t.Errorf("a write to a family that the application does not have: %v", err)
		}

		forgetful := b.FinishedAs("forgetful")
		forgetful.Rename = config.Rename{}
		_, err = dualwrite.Open(b.Ctx, forgetful)
		wantInvalid(t, err, "renaming d:e,e:events")

		table := b.Finished()
		_, err = table.AddFamily(b.Ctx, "events", row.GCRule{}, finished.Options{})
		wantInvalid(t, err, "the application's family e")
		_, err = table.DropFamily(b.Ctx, "e", finished.Options{Confirm: "users"})
		b.Must(err)
		wantStoredFamilies(b, testbed.Target, "_btm", "e")
		b.Must(translator.Proxy.Close(b.Ctx))

		next := b.Successor("users_v3", testbed.Salted)
		next.Config.Rename = config.Rename{}
		_, err = cutover.Init(b.Ctx, next.Config)
		wantInvalid(t, err, "the source stores family d as e")
		next.Config.Rename.Families = map[string]string{"d": "data"}
		app := next.Init().App("app").AsBefore()
		b.Set(app, keys[1], "pending")
		wantRowIn(b, b.Table(testbed.Target), keys[1], "e")
		next.Migrate(tenants.StopWrite, "a")
		wantStoredFamilies(b, "users_v3", "_btm", "data")
		if got := b.Get(app, keys[0]) + " " + b.Get(app, keys[1]); got != "new pending" {
			t.Errorf("the rows hold %q", got)
		}
	})
}
