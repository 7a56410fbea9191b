package cutover_test

import (
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestANewFamilyTakesNoWriteThatALaggingProxyCouldNotDelete(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app, lagging := b.App("app"), b.App("lagging")
		b.Migrate(tenants.StopWrite, "*")
		heal := cutOff(b, "lagging")
		b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "f"))
		_, err := cutover.Init(b.Ctx, b.Config)
		refusedBy(t, err, "members", "")

		appendTo := bigtable.NewReadModifyWrite()
		appendTo.AppendValue("f", "log", []byte("early"))
		for _, table := range []*testbed.App{app, lagging} { // each may fail, but must not outlive the delete
			_ = set(b, table, key, "f", 1000, "early")
			_, _ = table.ApplyReadModifyWrite(b.Ctx, key, appendTo)
		}
		b.Delete(lagging, key)
		if left := all(b, app); left != "" {
			t.Errorf("the deleted row reads %s", left)
		}

		heal()
		mustInit(b, "")
		b.Must(set(b, lagging, key, "f", 1000, "in time"))
	})
}
