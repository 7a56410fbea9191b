package command

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/selftest"
	"github.com/btmigrate/btmigrate/tenants"
)

// selftestSite is an empty emulator on a loopback port.
type selftestSite struct {
	*harness
	server *emulator.Server
}

func newSelftestSite(t *testing.T) selftestSite {
	server, err := emulator.Start(emulator.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return selftestSite{newHarness(t), server}
}

func (s selftestSite) args(more ...string) []string {
	return append([]string{"selftest", "--project", "p", "--instance", "i", "--endpoint", s.server.Addr()}, more...)
}

func (s selftestSite) expectNoTables() {
	s.t.Helper()
	admin, err := s.server.AdminClient(s.ctx, "p", "i")
	if err != nil {
		s.t.Fatal(err)
	}
	tables, err := admin.Tables(s.ctx)
	tables = slices.DeleteFunc(tables, func(id string) bool { return id == claim.TableID })
	if err != nil || len(tables) > 0 {
		s.t.Errorf("the tables %q are left: %v", tables, err)
	}
}

func TestSelftestPrintsALineForEachCheck(t *testing.T) {
	s := newSelftestSite(t)
	r := s.ok(s.args("--only", "clock,write-latency,migration-pack")...).
		prints("4 checks in", "4 ok, 0 warnings, 0 failed", "tables are removed", "says nothing of Bigtable")
	lines := regexp.MustCompile(`^ok +clock +Bigtable's clock .*
ok +migration-pack +.*\([\d,]+ requests, \d+ rows copied\)
ok +conformance-pack +.*\(\d+ requests\)
ok +write-latency +median plain [\d.]+ ms \(p95 [\d.]+ ms\), conditional `)
	if !lines.MatchString(r.stdout) || r.stderr != "" {
		r.fatalf("want a line for each check, and no question")
	}
	s.expectNoTables()
}

func TestSelftestJSON(t *testing.T) {
	s := newSelftestSite(t)
	var got selftestResult
	r := s.ok(s.args("--only", "write-latency", "--json")...).decode(&got).prints(`"median_seconds"`, `"leftovers":[]`)
	if !got.OK || !got.Emulator || len(got.Tables) != 1 || len(got.Checks) != 1 || len(got.Checks[0].Timings) != 2 {
		r.fatalf("got %+v", got)
	}
}

func TestSelftestExitsOneIfAnAssumptionFails(t *testing.T) {
	s := newSelftestSite(t)
	s.server.Inject(emulator.Fault{
		Match: emulator.Match{Method: "CheckAndMutateRow"},
		Err:   status.Error(codes.FailedPrecondition, "not\nallowed"),
	})
	args := s.args("--only", "conditional-writes,clock")
	s.run(args...).exits(exitFailed).says("selftest failed: conditional-writes").
		prints("failed   conditional-writes", `not\nallowed`, "ok       clock", "1 ok, 0 warnings, 1 failed")

	var got struct {
		Code   int `json:"exit_code"`
		Result selftestResult
	}
	r := s.run(append(args, "--json")...).exits(exitFailed).decode(&got)
	if got.Code != exitFailed || got.Result.OK || got.Result.Checks[0].Status != selftest.Failed {
		r.fatalf("got %+v", got)
	}
	s.expectNoTables()
}

func TestSelftestInterrupted(t *testing.T) {
	s := newSelftestSite(t)
	hold := s.server.Hold(emulator.Match{Method: "ReadModifyWriteRow"})
	running := s.start(s.args("--only", "increments")...)
	select {
	case <-hold.Arrived():
	case <-time.After(time.Minute):
		t.Error("the probe never started")
	}
	running.stop().exits(exitFailed).says("removing the scratch tables", "interrupted")
	s.expectNoTables()
}

func TestSelftestSaysHowToRemoveLeftovers(t *testing.T) {
	s := newSelftestSite(t)
	restore := s.server.Inject(emulator.Fault{
		Match: emulator.Match{Method: "DeleteTable"}, Err: status.Error(codes.PermissionDenied, "may not delete"),
	})
	r := s.run(s.args("--only", "clock")...).exits(exitFailed).says("may not delete", "--endpoint")
	restore()
	_, command, _ := strings.Cut(r.stderr, "To remove them: migratectl ")
	s.ok(strings.Fields(command)...).prints("Removed 1 table.")
	s.expectNoTables()
}

func TestSelftestDryRunAndBadUsage(t *testing.T) {
	s := newSelftestSite(t)
	s.ok(s.args("--dry-run")...).
		prints("17 tables in projects/p/instances/i", selftest.TablePrefix, "_pack_journal", claim.TableID)
	s.run(s.args("--only", "clocks")...).exits(exitUsage).says(`"clocks" is neither a check`)
	s.run(s.args("--app-profile", "a b")...).exits(exitUsage).says(`app_profile: "a b" is not valid`)
	s.run(s.args("--clean", "users")...).exits(exitUsage).says("not a test's ID")
	s.run("selftest", "--project", "p", "--endpoint", s.server.Addr()).exits(exitUsage).says(`"instance" not set`)
	if calls := s.server.Stats("").Calls; len(calls) > 0 {
		t.Errorf("the instance was contacted: %v", calls)
	}
}

// The question is tested apart from the command, which must never be run here without an emulator.
func TestSelftestAsksBeforeUsingARealInstance(t *testing.T) {
	plan := selftestPlan{ID: "abcdefgh", Instance: "projects/p/instances/i", Tables: []string{"one", "two"}}
	for name, c := range map[string]struct {
		typed             string
		terminal, yes, ok bool
	}{
		"agreed":      {typed: "Y\n", terminal: true, ok: true},
		"declined":    {typed: "n\n", terminal: true},
		"no answer":   {typed: "\n", terminal: true},
		"no terminal": {typed: "y\n"},
		"--yes":       {yes: true, ok: true},
	} {
		var stderr strings.Builder
		a := newApp(Env{Stdin: strings.NewReader(c.typed), Stderr: &stderr, Interactive: c.terminal}, nil)
		err := a.agreeToSelftest(t.Context(), plan, c.yes)
		if _, refused := errors.AsType[*tenants.Refusal](err); refused == c.ok || (c.ok && err != nil) {
			t.Errorf("%s: got %v", name, err)
		}
		said := stderr.String()
		listed := strings.Contains(said, "2 tables in projects/p/instances/i:\n  one\n  two\n")
		if !listed || strings.Contains(said, "Go on?") != c.terminal {
			t.Errorf("%s: it said %q", name, said)
		}
	}
}
