package cutover_test

import (
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAFileThatNamesNoVersionServesAVersion1Table(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.PackV1}, func(t *testing.T, b *testbed.Bed) {
		held := b.App("held")
		b.Migrate(tenants.Verify, "*")
		b.Config.Layout.Options = map[string]string{"version": "2"}
		_, err := cutover.Init(b.Ctx, b.Config)
		wantError(t, err, "remove the option")

		b.Config.Layout = testbed.Pack
		if done, err := cutover.Init(b.Ctx, b.Config); err != nil || len(done) > 0 {
			t.Errorf("init did %q: %v", done, err)
		}
		b.Set(held, key, "first")
		b.Migrate(tenants.Finished, "*")
		cfg := b.As("translator")
		cfg.Finished = true
		b.Set(b.AppWith(cfg), key, "second")
		stored, err := b.Table(testbed.Target).ReadRow(b.Ctx, "acme#u#")
		if err != nil || len(stored[layout.PackFamily]) != 1 || b.Get(held, key) != "second" {
			t.Errorf("the target holds %v: %v", stored, err)
		}
	})
}

func TestALongQualifierInManyFamiliesCanBeWritten(t *testing.T) {
	opts := testbed.Options{Layout: testbed.Pack, Families: map[string]bigtable.Family{"d": {}, "e": {}, "f": {}, "g": {}}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		long := "acme#u#" + strings.Repeat("\xff.\n\x00", 1000)
		for _, want := range []string{"absent", "present"} {
			either := bigtable.NewCondMutation(bigtable.PassAllFilter(), testbed.SetValue("present"), testbed.SetValue("absent"))
			b.Must(app.Apply(b.Ctx, long, either))
			if got := b.Get(app, long); got != want {
				t.Errorf("the row reads %q, want %q", got, want)
			}
		}
	})
}
