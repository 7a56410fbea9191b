package command

import (
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAbort(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme")
		app := bed.App("app")
		bed.Migrate(tenants.SwitchRead, "acme")

		h.ok("abort", "--dry-run").prints("Would:", "roll acme back", "delete table", "tables/users_v2").lacks("Next")
		h.run("abort").exits(exitRefused).says("migratectl abort --confirm users")
		h.run("abort", "--json", "--confirm", "user").exits(exitRefused).prints(`"gate":"confirm"`)
		h.typing("users\n").ok("abort", "--reason", "wrong table").says("Type the migration's name").
			prints("Done:", "depends only on the source", "Next: remove them, then migratectl abort --confirm users")
		h.ok("status").prints("! the migration was aborted", "blocked", "next: remove the proxies").
			lacks("ready").lacks("drifted").lacks("cannot be read").lacks("--to replicate")
		h.ok("report", "-o", "-").prints("No-go")
		h.ok("history").prints("aborted the migration", "wrong table", "cleared the target")
		h.run("advance", "acme", "--to", "replicate").exits(exitRefused).says("aborted")
		h.ok("abort", "--confirm", "users", "--json").prints(`"actions":[]`, `"complete":false`)

		bed.Must(app.Proxy.Close(bed.Ctx))
		h.ok("abort", "--confirm", "users").prints("tables/users_control", "Migration users is removed")
		h.ok("abort", "--confirm", "users").prints("Nothing of migration users is left")
	})
}

func TestInitAsksBeforeItAmends(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		bed.Fill(1, 1, "acme")
		bed.Advance(tenants.Replicate, "acme")
		bed.Backfill("acme")
		bed.Config.Layout = testbed.Pack
		h := onBed(t, bed)

		h.run("status").exits(exitUsage).says("if the change is meant, run `migratectl init`")
		h.run("doctor").exits(exitRefused).prints("change the layout from copy to pack")
		h.ok("init", "--dry-run").prints("Would:", "void the backfill of acme", "remove the migration's cells")
		h.run("init", "--json").exits(exitRefused).prints(`"gate":"confirm"`, "void the backfill of acme")
		h.typing("users\n").ok("init").says("void the backfill of acme", "Type the migration's name").prints("Done:")
		h.ok("init").prints("nothing to do")
		h.ok("history").prints("began an amendment", "from copy to pack", "ended the amendment")
		h.ok("backfill", "acme")
	})
}
