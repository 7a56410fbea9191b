package marks_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

func stored(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// A marker holds the layout's fingerprint, so this pins that too.
func TestStoredMarkersStillStartATranslator(t *testing.T) {
	for version, columns := range map[string]map[string]string{
		"1": {"m": "marker.v1.json"},
		"2": {"m": "marker.v2.json", "n": "snapshot.v2.json"},
	} {
		testbed.Run(t, testbed.Options{Layout: testbed.PackV1}, func(t *testing.T, b *testbed.Bed) {
			mut := bigtable.NewMutation()
			mut.DeleteRow()
			for column, file := range columns {
				mut.Set("_btm", column, 0, stored(t, file))
			}
			b.Must(b.Table(testbed.Target).Apply(b.Ctx, "\x00btmigrate", mut))
			cfg := b.As("translator")
			cfg.Finished = true
			app := b.AppWith(cfg)
			b.Set(app, "acme#u#p", "v")
			if b.Get(app, "acme#u#p") != "v" {
				t.Errorf("version %s: the translator does not read its own write", version)
			}
			err := app.Apply(b.Ctx, "gone\xff#u#p", testbed.SetValue("v"))
			if (err != nil) != (version == "2") {
				t.Errorf("version %s: a write for the tenant that version 2 lists as skipped: %v", version, err)
			}
		})
	}
}

func TestMarksAreStoredAsPinned(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.PackV1}, func(t *testing.T, b *testbed.Bed) {
		m, err := protocol.Open(b.Ctx, b.Config, tables.Serving)
		b.Must(err)
		defer m.Close(b.Ctx)
		member, err := m.Join(b.Ctx, "member", tenants.Worker, control.Hooks{})
		b.Must(err)
		b.Append(log.Entry{Kind: log.KindSkip, Tenants: []string{"gone\xff"}})
		b.Force(tenants.RungStopWrite, tenants.Everyone)
		flight, err := member.Lease.Begin()
		b.Must(err)
		b.Must(m.Marks.MarkLate(b.Ctx, flight, "settings"))
		b.Must(m.Marks.MarkLate(b.Ctx, flight, "acme#wide#p"))
		flight.End()
		b.Must(m.Marks.NoteLeads(b.Ctx, []row.Cell{{Family: "d", Timestamp: time.Now().Add(time.Hour).UnixMicro()}}))
		b.Must(m.Marks.MarkStray(b.Ctx, "acme#settings"))
		marks := strings.Join(b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("\x00btmigrate/")), "\n")
		late := regexp.MustCompile(`@9466\d+`) // within the first day of virtual time
		golden.Check(t, "marks.v1.txt", []byte(late.ReplaceAllString(marks, "@UNTIL")))

		state := *b.Append(log.Entry{Kind: log.KindFinish})
		state.Protocol = log.Protocol2
		state.Footprint = log.Footprint{} // which that protocol never recorded
		state.Identity.ID = "ID"
		state.At = time.Unix(1e9, 0).UTC()
		old, err := m.Pairing.ReadMarker(b.Ctx, m.Tables.Target)
		b.Must(err)
		_, err = m.Pairing.SwapMarker(b.Ctx, old, m.Pairing.MarkerOf(&state), state.Snapshot())
		b.Must(err)
		r, err := b.Table(testbed.Target).ReadRow(b.Ctx, "\x00btmigrate")
		b.Must(err)
		golden.Check(t, "marker.v2.json", r["_btm"][0].Value)
		golden.Check(t, "snapshot.v2.json", r["_btm"][1].Value)
	})
}
