package marks_test

import (
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

func TestTheRevisionKeepsItsStoredForm(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		b.Finish()
		target := bt.NewTable(b.Server.Conn("test"), b.Config.Target.Name(), "")
		at := time.Unix(1e9, 0).UTC()
		_, err := marks.Revise(b.Ctx, target, time.Second, func(r *marks.Revision) (bool, error) {
			r.Earlier = true
			r.Successor = &marks.Successor{Name: "next", Since: at, Retired: true, Followed: true}
			r.Change = &marks.Change{
				ID: "CHANGE", What: "set-gc d never", Step: marks.StepHold, Revive: true, Protected: true,
				From:   row.Schema{Families: []row.Family{{Name: "d", GC: row.GCRule{MaxAge: time.Hour}}}},
				To:     row.Schema{Families: []row.Family{{Name: "d"}}},
				Purged: "acme#\xff", PurgedAt: at,
			}
			return true, nil
		})
		b.Must(errors.Join(err, marks.Translator{ID: "id", Service: "api", Host: "pod", Seen: at}.Announce(b.Ctx, target)))
		columns := bigtable.RowFilter(bigtable.ColumnFilter("[drh]"))
		lines := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange(""), columns)
		random := regexp.MustCompile(`[A-Z2-7]{26}`)
		golden.Check(t, "revision.v1.txt", []byte(random.ReplaceAllString(strings.Join(lines, "\n"), "ID")+"\n"))

		later := bigtable.NewMutation()
		later.Set("_btm", "d", 0, []byte(`{"format":2}`))
		b.Must(b.Table(testbed.Target).Apply(b.Ctx, "\x00btmigrate", later))
		_, err = dualwrite.Open(b.Ctx, b.FinishedAs("translator"))
		if err == nil || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("a translator that meets a later format gave %v", err)
		}
	})
}
