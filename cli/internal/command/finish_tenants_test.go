package command

import (
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestFinishTenants(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 2, "acme", "beta", "cato", "late")
		app := bed.App("app")
		bed.Migrate(tenants.StopWrite, "acme", "beta", "cato")
		bed.Set(app, "cato#settings", "stray")

		h.run("finish", "late").exits(exitRefused).says("needs stop-write", "finish --stage stop-write")
		h.run("finish", "*").exits(exitUsage).says("finishes last")
		h.run("finish", "--tenants-file", "").exits(exitUsage).says("--tenants-file is empty")
		h.ok("finish", "--stage", "verify").prints(noneSelected)
		h.ok("finish", "acme", "--dry-run").prints("Checked 2 rows", "acme: would be finished")
		h.ok("finish", "acme").prints("Checked 2 rows", "acme: finished")
		h.ok("finish", "acme", "--json").prints(`"tenants":[]`, `"unchanged":["acme"]`)
		h.ok("wait", "acme", "--stage", "finished")
		h.run("verify", "acme").exits(exitRefused).says("it has finished")
		h.run("rollback", "acme", "--to", "verify", "--json").exits(exitRefused).
			prints("finish this migration").lacks("--to stop-write")
		h.run("backfill", "acme", "--json").exits(exitRefused).prints("nothing left to copy").lacks("migratectl verify")
		h.ok("verify", "acme", "beta")

		h.run("finish", "--stage", "stop-write").exits(exitDifferences).prints("cato#settings", "fits no tenant")
		h.ok("finish", "--stage", "stop-write", "--accept-changes", "--reason", "moved later").
			prints("beta, cato: finished", "cato: scans still read the source")
		h.ok("status").prints("finished", "pending")
		h.ok("history").prints("began to finish", "moved later")
	})
}
