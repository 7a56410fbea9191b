package upgrade

import (
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestAClosedMigrationFinishes(t *testing.T) {
	for name, withInit := range map[string]bool{"without init": false, "after init": true} {
		t.Run(name, func(t *testing.T) {
			eachLayout(t, "closed", func(_ *testing.T, m *migration) {
				app := m.App("api")
				m.write(app, "closed", "acme")
				if m.began == 1 {
					m.wantRefusal(m.finish(), "release", m.oldProxy())
				}
				m.evictOldProxy()
				if withInit {
					m.init()
				}
				m.Must(m.finish())
				if withInit || m.began == 1 {
					m.wantProtocol(log.Protocol)
				}
				m.write(app, "finished", "acme")
				m.write(m.translator(), "translated", "acme")
			})
		})
	}
}

func TestAFinishedMigrationIsTranslated(t *testing.T) {
	eachLayout(t, "finished", func(t *testing.T, m *migration) {
		m.Must(m.Admin.DeleteTable(m.Ctx, testbed.Control))
		m.Must(m.Admin.DeleteTable(m.Ctx, testbed.Journal))
		app := m.translator()
		m.wantRows(app, "acme")
		m.write(app, "translated", "acme")
		if rows := strings.Join(m.Dump(app, bigtable.InfiniteRange("")), "\n"); strings.Contains(rows, "btm") {
			t.Errorf("the application sees the migration's own cells:\n%s", rows)
		}
	})
}

func TestAFinishedMigrationCanBeFinishedAgain(t *testing.T) {
	eachLayout(t, "finished", func(_ *testing.T, m *migration) {
		app := m.App("api")
		m.write(app, "proxied", "acme")
		m.evictOldProxy()
		m.init()
		m.Must(m.finish())
		m.write(app, "again", "acme")
		m.write(m.translator(), "translated", "acme")
	})
}

func TestATranslatorWithAnotherKeyDoesNotStart(t *testing.T) {
	eachLayout(t, "finished", func(t *testing.T, m *migration) {
		cfg := m.As("translator")
		cfg.Finished = true
		cfg.Layout.Key = "{hash(user)%7}#{tenant}#{user}#{period}"
		if m.Config.Layout.Kind == "pack" {
			cfg.Layout.Key = "{hash(user)%7}#{tenant}#{user}#"
		}
		proxy, err := dualwrite.Open(m.Ctx, cfg)
		if err == nil {
			m.Must(proxy.Close(m.Ctx))
		}
		if err == nil || !strings.Contains(err.Error(), "written with layout") {
			t.Errorf("the translator gave %v", err)
		}
	})
}
