package cutover_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func statusOf(bed *testbed.Bed, names ...string) *cutover.Status {
	bed.T.Helper()
	s, err := bed.Driver().Status(bed.Ctx, names...)
	bed.Must(err)
	return s
}

func TestStatusAgreesWithAdvanceAtEveryStep(t *testing.T) {
	soak := func(cfg *config.Config) { cfg.Gates.Soak = time.Hour }
	testbed.Run(t, testbed.Options{Configure: soak}, func(t *testing.T, bed *testbed.Bed) {
		bed.Fill(2, 1, "acme")
		advance := func(to tenants.Stage) func() { return func() { bed.Advance(to, "acme") } }
		for _, step := range []struct {
			gate tenants.Gate
			next string
			do   func()
		}{
			{"", "migratectl advance acme --to replicate", advance(tenants.Replicate)},
			{"backfill", "migratectl backfill acme", func() { bed.Backfill("acme") }},
			{"", "migratectl advance acme --to verify", advance(tenants.Verify)},
			{"proxy", "deploy the proxy", func() { bed.App("web") }},
			{"sweep", "migratectl verify acme", func() { bed.Sweep("acme") }},
			{"soak", "wait ", func() { time.Sleep(time.Hour) }},
			{"", "migratectl advance acme --to switch-read", advance(tenants.SwitchRead)},
			{"sweep", "migratectl verify acme", func() { bed.Sweep("acme") }},
			{"", "migratectl advance acme --to stop-write", advance(tenants.StopWrite)},
		} {
			got := statusOf(bed, "acme").Tenants[0]
			if got.BlockedBy != step.gate || !strings.HasPrefix(got.Next, step.next) {
				t.Fatalf("want gate %q and next %q, got %+v", step.gate, step.next, got)
			}
			_, err := bed.Driver().Advance(bed.Ctx, cutover.Move{Tenants: []string{"acme"}, To: got.NextStage, DryRun: true})
			if refusal, refused := errors.AsType[*tenants.Refusal](err); refused != (step.gate != "") ||
				(refused && refusal.Gate != step.gate) {
				t.Fatalf("status says %q, but advance says %v", step.gate, err)
			}
			step.do()
		}
		if s := statusOf(bed); s.Next != "" || len(s.Tenants) != 1 || s.Tenants[0].Condition() != status.Done {
			t.Errorf("with everyone else pending: %+v", s)
		}
		bed.Force(tenants.RungStopWrite, tenants.Everyone)
		if s := statusOf(bed); s.Next != "migratectl finish" || s.Tenants[0].ID != tenants.Everyone {
			t.Errorf("with everyone at stop-write: %+v", s)
		}
	})
}

func TestStatusGroupsWorstFirst(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		app, keys := bed.App("web"), bed.Fill(1, 1, "bad", "worse")
		bed.Migrate(tenants.SwitchRead, "back", "bad", "worse", "half")
		bed.Rollback(tenants.Verify, "back")
		bed.Force(tenants.RungHandover, "half")
		bed.Advance(tenants.Replicate, "copying", "held")
		bed.Append(log.Entry{Kind: log.KindHold, Tenants: []string{"held"}})
		bed.Append(log.Entry{Kind: log.KindSkip, Tenants: []string{"gone"}})
		for _, key := range []string{keys[0], keys[1], keys[1]} {
			bed.Set(bed.Table(testbed.Source), key, "behind the proxy")
			bed.Get(app, key)
			time.Sleep(time.Minute)
		}
		var got []string
		for _, g := range statusOf(bed).Groups {
			got = append(got, fmt.Sprint(g.Condition, g.Examples, " ", g.Next))
		}
		want := []string{
			"mismatched[worse bad] migratectl verify worse bad",
			"rolled-back[back] migratectl advance back --to switch-read",
			"moving[half] migratectl advance half --to stop-write",
			"waiting[copying] migratectl backfill copying",
			"held[held] migratectl release held",
			"skipped[gone] ",
		}
		if !slices.Equal(got, want) {
			t.Errorf("groups:\n%s", strings.Join(got, "\n"))
		}
		for most, want := range map[int]int{1: 1, 100: 3} {
			samples, err := bed.Driver().Timeline(bed.Ctx, time.Now().Add(-time.Hour), most)
			if err != nil || len(samples) != want || samples[0].Mismatched != int64(3/want) {
				t.Errorf("at most %d samples: %+v, %v", most, samples, err)
			}
		}
	})
}

func TestStatusAnswersWithOnlyTheControlTable(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		app := bed.App("web")
		bed.Migrate(tenants.Verify, "acme")
		bed.Sweep("acme")
		bed.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target}, Err: grpcstatus.Error(codes.Unavailable, "down"),
		})
		bed.Set(app, "acme#u#1", "journalled")
		bed.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Hang: true})
		if s := statusOf(bed); s.Journal.Rows != 1 || s.Tenants[0].BlockedBy != "journal" {
			t.Errorf("with a journalled row: %+v", s)
		}
		bed.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Journal}, Hang: true})
		if s := statusOf(bed); s.Journal.Error == "" || s.Tenants[0].BlockedBy != "journal" || len(s.Warnings) != 2 {
			t.Errorf("an unread journal must not pass for an empty one: %+v", s)
		}
	})
}

func TestStatusPointsAtTheJobThatAGateAwaits(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		bed.Fill(3, 1, "acme")
		bed.Advance(tenants.Replicate, "acme", "other")
		pause := func(paused bool) {
			_, err := job.SetBrakes(bed.Ctx, bed.Control(), "", func(b *jobs.Brakes) { b.Paused = paused })
			bed.Must(err)
		}
		pause(true)
		target := emulator.Match{Table: testbed.Target}
		bed.Server.Inject(emulator.Fault{Match: target, EntryErr: func(_ int, key []byte) error {
			if strings.HasPrefix(string(key), "acme") {
				return grpcstatus.Error(codes.InvalidArgument, "too large")
			}
			return nil
		}})
		done := make(chan error)
		go func() {
			_, err := backfill.Run(bed.Ctx, bed.Config, backfill.Options{Tenants: []string{"acme"}})
			done <- err
		}()
		time.Sleep(5 * time.Second)
		if s := statusOf(bed); !strings.HasSuffix(s.Tenants[0].Next, "migratectl resume") || len(s.Groups) != 2 ||
			s.Groups[1].Next != "migratectl backfill other" {
			t.Errorf("while paused: %+v", s)
		}
		pause(false)
		if err := <-done; !errors.Is(err, jobs.ErrFailedKeys) {
			t.Fatal(err)
		}
		if s := statusOf(bed); s.Tenants[0].Next != "migratectl backfill acme" || s.Jobs[0].State != "failed" ||
			len(s.Jobs[0].FailedKeys) != 3 {
			t.Errorf("after it failed: %+v", s)
		}
	})
}
