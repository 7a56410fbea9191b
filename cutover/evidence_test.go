package cutover_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/pods"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

var errBroken = status.Error(codes.DataLoss, "broken")

// witness is a recorder that a test drives by hand.
type witness struct {
	*evidence.Recorder
	b *testbed.Bed
}

func newWitness(b *testbed.Bed, id string) witness {
	return witness{Recorder: evidence.NewRecorder(b.Control(), id), b: b}
}

func (w witness) saw(tenant string, counts evidence.Counts) {
	counter := w.For(w.b.State(), tenant)
	record := counter.Record
	if counts.Mismatched() > 0 {
		record = counter.Report
	}
	record(func(t *evidence.Tally) { t.Counts = t.Plus(counts, 1) })
}

func (w witness) flush() error { return w.Flush(w.b.Ctx, &control.View{State: w.b.State()}) }

// exhaust spends the writes that the recorder has saved up, and leaves good news of names waiting.
func (w witness) exhaust(names []string) {
	for range 3 {
		for _, name := range names {
			w.saw(name, evidence.Counts{Matched: 1})
		}
		w.b.Must(w.flush())
	}
}

func evidenceOf(b *testbed.Bed, tenant string) evidence.Tally {
	b.T.Helper()
	totals, err := evidence.Load(b.Ctx, b.Control(), b.State(), []string{tenant})
	b.Must(err)
	return totals.Of(tenant)
}

func wantCounts(t *testing.T, b *testbed.Bed, tenant string, matched, mismatched int64) {
	t.Helper()
	if got := evidenceOf(b, tenant); got.Matched != matched || got.Mismatched() != mismatched {
		t.Errorf("%s has %d matched and %d mismatched, want %d and %d",
			tenant, got.Matched, got.Mismatched(), matched, mismatched)
	}
}

// proven takes n tenants to verify, as if swept.
func proven(b *testbed.Bed, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("t%03d", i))
	}
	b.Force(tenants.RungVerify, names...)
	b.Append(log.Entry{Kind: log.KindProven, Tenants: names, Under: b.State().Seq})
	return names
}

// onEvidence makes the writes of evidence go wrong.
func onEvidence(b *testbed.Bed, f emulator.Fault) (heal func()) {
	f.Table = testbed.Control
	f.When = func(req proto.Message) bool {
		wire, _ := proto.Marshal(req)
		writes := strings.HasPrefix(string(proto.MessageName(req).Name()), "Mutate")
		return writes && strings.Contains(string(wire), "evidence/")
	}
	return b.Server.Inject(f)
}

func TestEvidenceCountsOnceHoweverItsWriteFails(t *testing.T) {
	faults := map[string]emulator.Fault{
		"refused": {Err: errDown}, "reply lost": {LoseReply: true}, "late": {Late: time.Second},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				tenant, w := proven(b, 1)[0], newWitness(b, "w")
				heal := onEvidence(b, fault)
				for range 2 {
					w.saw(tenant, evidence.Counts{Matched: 5, Missing: 1})
					if w.flush() == nil || !w.Unreported() {
						t.Fatal("a finding that may be lost is not owned up to")
					}
				}
				heal()
				b.Must(errors.Join(w.flush(), w.flush()))
				time.Sleep(2 * time.Second)
				wantCounts(t, b, tenant, 10, 2)
				if w.Unreported() {
					t.Error("it still says that a finding is unreported")
				}
			})
		})
	}
}

func TestAWriteTooOldToRepeatSendsOnlyItsBadNewsAgain(t *testing.T) {
	for _, landed := range []bool{false, true} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			tenant, w := proven(b, 1)[0], newWitness(b, "w")
			fault, times := emulator.Fault{Err: errDown, Times: 1}, int64(0)
			if landed {
				fault, times = emulator.Fault{LoseReply: true, Times: 1}, 1
			}
			onEvidence(b, fault)
			w.saw(tenant, evidence.Counts{Matched: 99, Extra: 1})
			wantError(t, w.flush(), "")
			time.Sleep(20 * time.Minute)
			b.Must(w.flush())
			wantCounts(t, b, tenant, 99*times, times+1)
		})
	}
}

func TestAFindingGoesBeforeTheGoodNewsThatWaits(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		names, w := proven(b, 200), newWitness(b, "w")
		w.exhaust(names)
		w.saw(names[7], evidence.Counts{Different: 1})
		b.Must(w.flush())
		wantCounts(t, b, names[7], 3, 1)

		// The rest is late, but none of it is lost.
		for range 120 {
			time.Sleep(b.Config.Timing.Poll)
			b.Must(w.flush())
		}
		for _, name := range names[8:40] {
			wantCounts(t, b, name, 3, 0)
		}
	})
}

func TestEveryFindingIsPublishedBeforeAnAcknowledgementOrLeaving(t *testing.T) {
	for _, leaves := range []bool{false, true} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			names, app := proven(b, 100), b.App("app")
			for _, name := range names {
				b.Set(b.Table(testbed.Source), name+"#u#p", "behind the proxy")
			}
			for range 3 { // more than the proxy may write at its own pace
				for _, name := range names {
					b.Get(app, name+"#u#p")
				}
				time.Sleep(3 * b.Config.Timing.Poll)
			}
			if leaves {
				b.Must(app.Proxy.Close(b.Ctx))
			} else {
				b.Force(tenants.RungReplicate, "another")
			}
			for _, name := range names {
				wantCounts(t, b, name, 0, 3)
			}
		})
	}
}

func TestFindingsThatWaitForTheirTurnAreOwnedUpTo(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		names, w := proven(b, 200), newWitness(b, "w")
		w.exhaust(names)
		for _, name := range names {
			w.saw(name, evidence.Counts{Different: 1})
		}
		b.Must(w.flush())
		if !w.Unreported() {
			t.Error("the gates of most tenants are open for want of their findings")
		}
	})
}

func TestNoMismatchIsDroppedHoweverManyComeInOnePoll(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Shadow.Sample = 1 }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		tenant, app := proven(b, 1)[0], b.App("app")
		b.Set(b.Table(testbed.Source), tenant+"#u#p", "behind the proxy")
		const reads = 4200 // more than wait each by itself
		for range reads {
			b.Get(app, tenant+"#u#p")
			time.Sleep(time.Microsecond)
		}
		time.Sleep(4 * b.Config.Timing.Poll)
		wantCounts(t, b, tenant, 0, reads)
	})
}

func TestFindingsOutliveTheirProxyAndItsReports(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
		tenant, app, w := proven(b, 1)[0], b.App("app"), newWitness(b, "w")
		b.Dump(app, bigtable.PrefixRange(tenant+"#"))
		b.Must(app.Proxy.Close(b.Ctx))
		w.saw(tenant, evidence.Counts{Extra: 1})
		b.Must(w.flush())
		time.Sleep(90 * 24 * time.Hour)
		b.Server.Collect()
		if got := evidenceOf(b, tenant); got.Extra != 1 || got.Unservable.Seq == 0 {
			t.Errorf("after three months the evidence is %+v", got)
		}
	})
}

func TestTheFirstThousandReadsAreTheFleets(t *testing.T) {
	opts := testbed.Options{Configure: func(c *config.Config) { c.Shadow.Sample = 0 }}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		names := proven(b, 1)
		fleet := pods.Start(b, pods.Options{Pods: 1, Tenants: names, Rate: 100})
		for range 3 {
			time.Sleep(6 * time.Second)
			fleet.Replace(0)
		}
		if got := fleet.Stats().Shadowed; got < 1000 || got > 1100 {
			t.Errorf("pods that followed one another shadowed %d reads", got)
		}
		before := fleet.Stats().Shadowed
		b.Append(log.Entry{Kind: log.KindProven, Tenants: names, Under: b.State().Seq, Restart: true})
		time.Sleep(15 * time.Second)
		if got := fleet.Stats().Shadowed - before; got != 1000 {
			t.Errorf("after the count began afresh, %d reads were shadowed", got)
		}
		wantCounts(t, b, names[0], 1000, 0)
	})
}

func timed(reads int, source, target time.Duration) (c evidence.Counts) {
	for range reads {
		c.Matched++
		c.Source.Observe(source)
		c.Target.Observe(target)
	}
	return c
}

func TestQuietTenantsLatencyIsJudgedTogether(t *testing.T) {
	const ms = time.Millisecond
	cases := map[string]struct {
		own, others evidence.Counts
		shut        bool
	}{
		"seven slow reads among fast ones":  {own: timed(7, ms, 5*ms/2), others: timed(9, ms, ms)},
		"seven slow reads and no others":    {own: timed(7, ms, 5*ms/2)},
		"fast among slow ones":              {own: timed(7, ms, ms), others: timed(9, ms, 4*ms)},
		"one slow read among slow ones":     {own: timed(1, ms, 4*ms), others: timed(2, ms, 4*ms), shut: true},
		"seven far slower and no others":    {own: timed(7, ms, 30*ms), shut: true},
		"three very slow among fast ones":   {own: timed(3, ms, 300*ms), others: timed(90, ms, ms), shut: true},
		"enough slow reads among fast ones": {own: timed(30, ms, 4*ms), others: timed(90, ms, ms), shut: true},
	}
	opts := testbed.Options{Configure: func(c *config.Config) { c.Gates.MaxLatencyRatio = 2 }}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				b.App("app")
				names, w := proven(b, 20), newWitness(b, "w")
				w.saw(names[0], c.own)
				for _, other := range names[1:] {
					w.saw(other, c.others)
				}
				b.Must(w.flush())
				blocked := statusOf(b, names[0]).Tenants[0].BlockedBy == tenants.GateLatency
				err := b.TryAdvance(tenants.SwitchRead, names[0])
				refusal, refused := errors.AsType[*tenants.Refusal](err)
				if blocked != c.shut || (err != nil) != c.shut || (refused && !refusal.MayOpen) {
					t.Errorf("status says blocked: %v, and advance: %+v", blocked, err)
				}
			})
		})
	}
}

func TestNoReadComparedIsNoMatchRate(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.App("app")
		names, w := proven(b, 2), newWitness(b, "w")
		w.saw(names[1], evidence.Counts{Errors: 2})
		b.Must(w.flush())
		figures := map[string]string{}
		for _, tenant := range statusOf(b).Tenants {
			for _, gate := range tenant.Gates {
				if gate.Name == tenants.GateMatchRate {
					figures[tenant.ID] = fmt.Sprint(gate.Figure, "; ", gate.Passed, gate.MayOpen)
				}
			}
		}
		if figures[names[0]] != "no read compared; true false" ||
			figures[names[1]] != "no read compared, and 2 errors; false false" {
			t.Errorf("the gates say %q", figures)
		}
	})
}

func TestRequestsAndFailuresAtStopWriteAreEvidence(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys, app := b.Fill(1, 1, "acme"), b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Set(app, keys[0], "served")
		b.Get(app, keys[0])
		wantError(t, set(b, app, keys[0], "unknown", 1000, "the caller's fault"), "")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target, Caller: "app"}, Err: errBroken})
		wantError(t, set(b, app, keys[0], "d", 1000, "failed"), "")
		_, err := app.ReadRow(b.Ctx, keys[0])
		wantError(t, err, "")
		b.Must(app.Proxy.Close(b.Ctx))
		if got := evidenceOf(b, "acme").StopWrite; got.Requests < 4 || got.Requests > 5 || got.Failures != 2 {
			t.Errorf("the evidence is %+v", got)
		}
	})
}
