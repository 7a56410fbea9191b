package command

import (
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestCommandsForAFinishedTable(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		h := onBed(t, b)
		b.Fill(1, 1, "acme")
		h.run("schema").exits(exitUsage).says("finished: true")
		b.Finish()
		for _, id := range []string{testbed.Source, testbed.Control, testbed.Journal} {
			b.DeleteTable(id)
		}
		b.Config.Finished = true

		h.ok("schema", "add-family", "notes", "--gc", "maxage=1d").prints("add-family notes")
		h.ok("schema", "add-family", "notes", "--gc", "maxage=24h").prints("already")
		h.ok("schema", "set-gc", "notes", "maxage=1d", "and", "maxversions=2")
		h.run("schema", "set-gc", "notes", "1d").exits(exitUsage).says("maxage=30d")
		h.run("schema", "set-gc", "d", "maxversions=1").exits(exitRefused).says("--confirm users")
		h.run("schema", "drop", "e").exits(exitUsage)
		h.ok("schema", "drop-family", "e", "--dry-run").prints("Would:")
		h.ok("schema").prints("\ne ", "maxage=1d and maxversions=2")
		h.typing("users\n").ok("schema", "drop-family", "e").says("for good")
		var shown schemaResult
		h.ok("schema", "--json").decode(&shown)
		if len(shown.Families) != 2 || shown.Families[0] != (schemaFamily{Name: "d", GC: "never"}) {
			t.Errorf("the schema is %+v", shown)
		}

		h.ok("doctor").prints("it must stay")
		h.ok("init").prints("nothing to do")
		h.ok("status", "acme").prints("(pack), finished", "acme")
		h.ok("status", "--json").prints(`"finished":true`)
		h.run("status", "--stage", "verify").exits(exitUsage)
		h.ok("inspect", "acme#u0000#p00", "--values").prints("at-home", `"acme#u0000#p00"`)
		h.run("advance", "acme", "--to", "verify").exits(exitUsage).says("finished: true")
		h.run("report", "-o", "-").exits(exitUsage).says("finished: true")
	})
}
