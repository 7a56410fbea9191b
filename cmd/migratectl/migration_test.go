package main

import (
	"strings"
	"syscall"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// TestMigration takes two tenants forward, back and forward again by the documented commands, under
// load through two sidecars, and tries each step before its time.
func TestMigration(t *testing.T) {
	t.Parallel()
	for name, layout := range map[string]string{"copy": copyLayout, "pack": packLayout} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t, layout, "acme", "globex", "stays")
			s.run(2, "advance", "acme", "--to", "replicate").says("migratectl init")
			s.run(3, "doctor")
			s.run(0, "init")
			s.run(0, "doctor")
			first, a := s.sidecar()
			second, b := s.sidecar()
			w := s.load(busyKeys("acme", "globex", "stays"), a, b)

			for _, step := range []struct {
				code       int
				line, says string
			}{
				{2, "advance acme", `"to"`},
				{3, "backfill acme", "replicate"},
				{0, "advance acme globex --to replicate", ""},
				{3, "advance acme globex --to verify", "migratectl backfill"},
				{3, "verify acme", "verify"},
				{0, "backfill acme globex", ""},
				{0, "advance acme globex --to verify", ""},
				{3, "advance acme globex --to switch-read", "migratectl verify"},
				{0, "verify acme globex", ""},
				{0, "advance acme globex --to switch-read", ""},

				{0, "rollback acme --to pending", ""},
				{0, "rollback globex --to verify", ""},
				{3, "advance acme --to switch-read", "migratectl backfill acme"},
				{0, "backfill acme", ""},
				{3, "advance acme --to switch-read", "migratectl verify acme"},
				{0, "verify acme", ""},
				{0, "advance acme globex --to switch-read", ""},

				{3, "advance acme globex --to stop-write --confirm users", "migratectl verify"},
				{0, "verify acme globex", ""},
				{3, "advance acme globex --to stop-write", "--confirm users"},
				{3, "advance acme globex --to stop-write --confirm other", "--confirm users"},
				{0, "advance acme globex --to stop-write --confirm users", ""},
				{3, "rollback acme --to verify", "no-return"},
				{3, "finish", "stop-write"},
			} {
				s.run(step.code, strings.Fields(step.line)...).says(step.says)
				if step.code == 0 {
					s.dwell(w)
				}
			}
			if failures := w.Stop(); len(failures) > 0 {
				t.Fatalf("%d of %d requests failed, the first with %v", len(failures), w.Requests(), failures[0])
			}
			s.must(w.Check(a))
			s.checkFilled(a)
			s.checkStatus(map[string]string{"acme": "stop-write", "globex": "stop-write", "stays": "pending"})

			s.must(s.admin().DeleteTable(t.Context(), testbed.Source))
			for key := range s.filled {
				if strings.HasPrefix(key, "stays#") {
					delete(s.filled, key)
				}
			}
			s.checkFilled(b)
			s.must(b.Apply(t.Context(), "acme#u1#late", testbed.SetValue("with no source")))
			s.filled["acme#u1#late"] = "with no source"
			s.checkFilled(a)
			first.signal(syscall.SIGTERM).exits(0)
			second.signal(syscall.SIGINT).exits(0)
		})
	}
}

// checkStatus fails unless status gives the tenants these stages, and no mismatch.
func (s *fixture) checkStatus(stages map[string]string) {
	s.t.Helper()
	for tenant, want := range stages {
		var status struct {
			Tenants []struct {
				ID, Stage string
				Shadow    struct{ Mismatched int }
			}
		}
		p := s.run(0, "status", tenant, "--json")
		p.decode(&status)
		if len(status.Tenants) != 1 || status.Tenants[0].ID != tenant || status.Tenants[0].Stage != want ||
			status.Tenants[0].Shadow.Mismatched > 0 {
			p.fatalf("want the stage %s, and no mismatch", want)
		}
	}
}

func TestDemoRunsInAnEmptyFolder(t *testing.T) {
	t.Parallel()
	var res struct {
		Traffic       struct{ Reads, Writes, Failed, Wrong int }
		Shadow        struct{ Compared, Mismatched int }
		Before, After struct{ Bytes int }
	}
	p := newShell(t).run(0, "demo", "--json", "--users", "20")
	p.decode(&res)
	if res.Traffic.Reads == 0 || res.Traffic.Writes == 0 ||
		res.Traffic.Failed+res.Traffic.Wrong+res.Shadow.Mismatched > 0 ||
		res.Shadow.Compared == 0 || res.After.Bytes == 0 || res.After.Bytes >= res.Before.Bytes {
		p.fatalf("the figures are off")
	}
}
