package verify_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

var layouts = map[string]config.Layout{
	"copy": testbed.Copy, "salted": testbed.Salted, "reordered": testbed.Reordered, "pack": testbed.Pack,
}

func eachLayout(t *testing.T, opts testbed.Options, test func(*testing.T, *testbed.Bed)) {
	for name, layout := range layouts {
		opts.Layout = layout
		t.Run(name, func(t *testing.T) { testbed.Run(t, opts, test) })
	}
}

func of(names ...string) verify.Options { return verify.Options{Tenants: names} }

// copyTo backfills tenants and takes them to verify.
func copyTo(b *testbed.Bed, names ...string) {
	b.T.Helper()
	b.Force(tenants.RungReplicate, names...)
	_, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: names})
	b.Must(err)
	b.Force(tenants.RungVerify, names...)
}

func mustSweep(b *testbed.Bed, opts verify.Options) jobs.Result {
	b.T.Helper()
	res, err := verify.Sweep(b.Ctx, b.Config, opts)
	b.Must(err)
	return res
}

// start runs a sweep, and returns a function that waits for it.
func start(ctx context.Context, cfg config.Config, opts verify.Options) func() (jobs.Result, error) {
	var (
		res  jobs.Result
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		res, err = verify.Sweep(ctx, cfg, opts)
	}()
	return func() (jobs.Result, error) {
		<-done
		return res, err
	}
}

func openMirror(b *testbed.Bed) *protocol.Migration {
	m, err := protocol.Open(b.Ctx, b.Config, tables.Batch)
	b.Must(err)
	b.T.Cleanup(func() { _ = m.Close(b.Ctx) })
	_, err = m.Load(b.Ctx)
	b.Must(err)
	return m
}

func cell(timestamp int64, value string) row.Cell {
	return row.Cell{Family: "d", Qualifier: []byte("c"), Timestamp: timestamp, Value: []byte(value)}
}

// overwrite makes one side hold exactly cells for a source key, behind everybody's back.
func overwrite(b *testbed.Bed, m *protocol.Migration, side, key string, cells ...row.Cell) {
	b.T.Helper()
	table, muts := m.Tables.Source, []*pb.Mutation{bt.DeleteFamily("d")}
	if side == testbed.Target {
		slot, err := m.Mapper.Layout.Locate(key)
		b.Must(err)
		cells, err = m.Mapper.NewEncoder(time.Now()).Encode(slot, row.Row{Key: key, Cells: cells})
		b.Must(err)
		table, key = m.Tables.Target, slot.Row
		if m.Mapper.Layout.Shared() {
			muts[0] = bt.DeleteColumn(m.Mapper.Shape().Target.Families[0].Name, []byte(slot.Column), 0, 0)
		}
	}
	for _, c := range cells {
		muts = append(muts, bt.Set(c.Family, c.Qualifier, c.Timestamp, c.Value))
	}
	b.Must(table.Mutate(b.Ctx, key, muts...))
}

func TestNamesEveryCorruption(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) { detect(t, b, 40) })
}

func TestNamesEveryCorruptionInAMillionRows(t *testing.T) {
	if os.Getenv("BTMIGRATE_MILLION") == "" {
		t.Skip("set BTMIGRATE_MILLION=1: it takes minutes and gigabytes")
	}
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) { detect(t, b, 200_000) })
}

func detect(t *testing.T, b *testbed.Bed, users int) {
	keys := b.Fill(users, 5, "a")
	b.Fill(3, 2, "b")
	copyTo(b, "a", "b")
	if res := mustSweep(b, of("a")); res.Matching != int64(len(keys)) ||
		res.Differences() != 0 || !b.State().Of("a").Swept {
		t.Fatalf("a faithful copy: %+v", res)
	}
	m, want := openMirror(b), map[string]jobs.DifferenceKind{}
	overwrite(b, m, testbed.Target, "b#u0000#p00") // not this sweep's business
	for i, side := range []string{testbed.Source, testbed.Target} {
		lacks, gains := []jobs.DifferenceKind{jobs.Extra, jobs.Missing}[i], []jobs.DifferenceKind{jobs.Missing, jobs.Extra}[i]
		at := func(n int) string { return keys[(len(keys)-1)*(4*i+n)/7] }
		overwrite(b, m, side, at(0), cell(1000, "another value"))
		overwrite(b, m, side, at(1), cell(2000, at(1)))
		overwrite(b, m, side, at(2), cell(1000, at(2)), cell(0, "an older version"))
		overwrite(b, m, side, at(3))
		want[at(0)], want[at(1)], want[at(2)], want[at(3)] = jobs.Different, jobs.Different, jobs.Different, lacks
		for _, key := range []string{"a#!first#" + side, "a#u0002#" + side, "a#zz" + side + "#last"} {
			overwrite(b, m, side, key, cell(1000, "new"))
			want[key] = gains
		}
	}
	for _, repair := range []bool{false, true} {
		got := map[string]jobs.DifferenceKind{}
		res, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: []string{"a"},
			NoRepair: !repair, OnDifference: func(d verify.Difference) {
				got[d.Key] = d.Kind
				if d.Repaired != repair || d.Tenant != "a" {
					t.Errorf("difference %+v", d)
				}
			}})
		if diff := cmp.Diff(want, got); diff != "" || res.Missing != 4 || res.Extra != 4 || res.Different != 6 {
			t.Errorf("repair %v: %+v (-want +got):\n%s", repair, res.Counts, diff)
		}
		if (err == nil) != repair || errors.Is(err, verify.ErrDifferences) == repair || b.State().Of("a").Swept != repair {
			t.Errorf("repair %v: error %v, standing %+v", repair, err, b.State().Of("a"))
		}
	}
	if s := b.State(); s.Of("a").ShadowSeq != s.Seq {
		t.Error("shadow reads were not restarted after the repairs")
	}
	if res := mustSweep(b, of("a")); res.Differences() != 0 || b.State().Of("a").ShadowSeq == b.State().Seq {
		t.Errorf("after the repairs: %+v", res)
	}
}

func TestFindsWhatAKeyListMissed(t *testing.T) {
	hashFirst := func(c *config.Config) { c.Key = "{shard}#{tenant}#{user}" }
	testbed.Run(t, testbed.Options{Configure: hashFirst}, func(t *testing.T, b *testbed.Bed) {
		var list []string
		for i := range 40 {
			key := fmt.Sprintf("%02x#%c#u%d", i*37%256, 'a'+i%2, i)
			b.Set(b.Table(testbed.Source), key, "v")
			if i%2 == 0 && i%10 != 0 {
				list = append(list, key)
			}
		}
		b.Force(tenants.RungReplicate, "a")
		_, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a"}, Keys: backfill.Keys(list...)})
		b.Must(err)
		b.Force(tenants.RungVerify, "a")
		quick := mustSweep(b, verify.Options{Tenants: []string{"a"}, Keys: jobs.Keys(list...)})
		if !quick.Quick || quick.Matching != 16 || len(quick.Proven) > 0 || b.State().Of("a").Swept {
			t.Errorf("quick check: %+v", quick)
		}
		if res := mustSweep(b, of("a")); res.Missing != 4 || res.Repaired != 4 ||
			res.Matching != 16 || !slices.Equal(res.Proven, []string{"a"}) {
			t.Errorf("sweep: %+v", res)
		}
	})
}

func TestQuickChecksTakeAProofAway(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(50, 2, "a")
		copyTo(b, "a")
		mustSweep(b, of("a"))
		if res := mustSweep(b, verify.Options{Tenants: []string{"a"}, Sample: 0.5}); res.Rows == 0 ||
			res.Rows == 100 || res.Matching != res.Rows {
			t.Errorf("sample: %+v", res)
		}
		overwrite(b, openMirror(b), testbed.Target, keys[2])
		seq := b.State().Seq
		if _, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: []string{"a"}, DryRun: true}); !errors.Is(err,
			verify.ErrDifferences) || b.State().Seq != seq {
			t.Errorf("dry run: %v", err)
		}
		res := mustSweep(b, verify.Options{Tenants: []string{"a"}, Keys: jobs.Keys("a#u0001#"), KeysArePrefixes: true})
		if res.Rows != 2 || res.Repaired != 1 || b.State().Of("a").Swept {
			t.Errorf("prefix: %+v", res)
		}
	})
}

func readsMarker(c emulator.Call) bool {
	return meta.IsMarker(bt.Ranges(c.Request.(*pb.ReadRowsRequest).Rows)[0].Start)
}

func TestReadsNothingUntilOldSyncsHaveLanded(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "a")
		copyTo(b, "a")
		began := time.Now()
		b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Method == "ReadRows" && c.Table != testbed.Control && !readsMarker(c) &&
				time.Since(began) < b.Config.Timing.Settle() {
				t.Errorf("read %s after %v", c.Table, time.Since(began))
			}
			return emulator.Fault{}
		})
		mustSweep(b, of("a"))
		if res := mustSweep(b, of("a")); res.Elapsed >= b.Config.Timing.Settle() {
			t.Errorf("a second sweep waited %v", res.Elapsed)
		}
	})
}

var repairing = emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow", Caller: "sweep"}

func TestRepairNeverUndoesALaterWrite(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		copyTo(b, "a")
		const key = "a#u#p"
		b.Set(b.Table(testbed.Source), key, "v1")
		app, hold := b.App("app"), b.Server.Hold(repairing)
		wait := start(b.Ctx, b.As("sweep"), of("a"))
		<-hold.Arrived()
		b.Set(app, key, "v2")
		time.Sleep(time.Second)
		hold.Release()
		_, err := wait()
		b.Must(err)
		if b.Get(b.Table(testbed.Target), key) != "v2" {
			t.Error("the target does not hold the later write")
		}
	})
}

func TestWriteBetweenTwoReadsIsNoMismatch(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 2, "a")
		copyTo(b, "a")
		app := b.App("app")
		var writes atomic.Int64
		b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Caller != "sweep" || c.Method != "ReadRows" || c.Table == testbed.Control {
				return emulator.Fault{}
			}
			b.Set(app, keys[1], fmt.Sprint(writes.Add(1)))
			return emulator.Fault{Latency: time.Millisecond}
		})
		for _, noRepair := range []bool{true, false} {
			res, err := verify.Sweep(b.Ctx, b.As("sweep"), verify.Options{Tenants: []string{"a"}, NoRepair: noRepair})
			if err != nil || res.Differences() != 0 || b.State().Of("a").Swept == noRepair {
				t.Errorf("got %+v, %v", res, err)
			}
		}
	})
}

func TestRowWrittenBetweenTwoPassesLosesItsStaleCells(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Reordered}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(2, 1, "a")
		copyTo(b, "a")
		const key = "a#deleted#p"
		overwrite(b, openMirror(b), testbed.Target, key, cell(5000, "brought back by the backfill"))
		app := b.App("app")
		secondPass := b.Server.Hold(emulator.Match{Table: testbed.Target, Caller: "sweep", When: func(m proto.Message) bool {
			req, ok := m.(*pb.ReadRowsRequest)
			return ok && req.Reversed
		}})
		wait := start(b.Ctx, b.As("sweep"), of("a"))
		<-secondPass.Arrived()
		b.Set(app, key, "new")
		time.Sleep(time.Second)
		secondPass.Release()
		if res, err := wait(); err != nil || res.Repaired != 1 || b.Get(b.Table(testbed.Target), "deleted#a#p") != "new" {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

func TestDifferenceFoundBeforeACrashIsCheckedAgain(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(30, 1, "a")
		copyTo(b, "a")
		mustSweep(b, of("a"))
		b.Delete(b.Table(testbed.Target), keys[15])
		remove := b.Server.Inject(emulator.Fault{Match: repairing, Err: status.Error(codes.Unavailable, "down")})
		opts := verify.Options{Tenants: []string{"a"}, Workers: 1, BatchRows: 10}
		if _, err := verify.Sweep(b.Ctx, b.As("sweep"), opts); err == nil || b.State().Of("a").Swept {
			t.Fatalf("the gate is open after %v", err)
		}
		remove()
		if res := mustSweep(b, opts); !res.Resumed || res.Repaired != 1 || res.Matching != 29 || !b.State().Of("a").Swept {
			t.Errorf("resumed: %+v", res)
		}
	})
}

func TestUnreadableRowKeepsTheGateShut(t *testing.T) {
	for _, table := range []string{testbed.Source, testbed.Target} {
		t.Run(table, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				keys := b.Fill(4, 1, "a", "b")
				copyTo(b, "a", "b")
				b.Delete(b.Table(testbed.Target), keys[3])
				remove := b.Server.Inject(emulator.Fault{
					Err: status.Error(codes.FailedPrecondition, "the row exceeds the limit of 256 MiB"),
					Match: emulator.Match{Table: table, Method: "ReadRows", When: func(m proto.Message) bool {
						req := m.(*pb.ReadRowsRequest)
						return req.Filter == nil && row.Covers(bt.Ranges(req.Rows), keys[1])
					}},
				})
				res, err := verify.Sweep(b.Ctx, b.Config, of("a", "b"))
				if !errors.Is(err, jobs.ErrFailedKeys) || res.Failed != 1 || res.FailedKeys[0].Key != keys[1] ||
					res.Repaired != 1 || !slices.Equal(res.Proven, []string{"b"}) {
					t.Fatalf("got %+v, %v", res, err)
				}
				remove()
				if res := mustSweep(b, of("a", "b")); !res.Resumed || res.Failed != 0 || !b.State().Of("a").Swept {
					t.Errorf("rerun: %+v", res)
				}
			})
		})
	}
}

func TestCellsAwaitingCollectionAndExclusionsNeverDiffer(t *testing.T) {
	opts := testbed.Options{
		Families: map[string]bigtable.Family{
			"d": {GCPolicy: bigtable.MaxVersionsPolicy(1)}, "e": {},
		}, //nolint:staticcheck // the bed takes this form
		Configure: func(c *config.Config) {
			c.Exclude = config.Exclude{Families: []string{"e"}, Keys: []string{"{tenant}#tmp#{rest}"}}
		},
	}
	eachLayout(t, opts, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "a")
		b.Set(b.Table(testbed.Source), "a#tmp#1", "v")
		copyTo(b, "a")
		m := openMirror(b)
		overwrite(b, m, testbed.Source, keys[0], cell(1000, keys[0]), cell(0, "garbage"))
		overwrite(b, m, testbed.Target, keys[1], cell(1000, keys[1]), cell(0, "garbage"))
		b.Must(m.Tables.Source.Mutate(b.Ctx, keys[2], bt.Set("e", []byte("x"), 1000, []byte("v"))))
		if res := mustSweep(b, of("a")); res.Differences() != 0 || res.Matching != 3 ||
			res.Excluded != 1 || res.ExcludedCells != 2 {
			t.Errorf("got %+v", res)
		}
	})
}

func leaveIntent(b *testbed.Bed, m *protocol.Migration, key string, deadline time.Time) {
	slot, err := m.Mapper.Layout.Locate(key)
	b.Must(err)
	b.Must(meta.Place(b.Ctx, m.Tables.Target,
		[]meta.Placed{{Intent: meta.NewIntent(key, deadline), Row: slot.Row}})[0].Err)
}

func wantNoIntents(b *testbed.Bed, m *protocol.Migration) {
	b.T.Helper()
	b.Must(reader.Each(m.Reader.Scan(b.Ctx, []row.Range{{}}, bt.ReadOptions{}), func(e *reader.Entry) error {
		if e.Dirty {
			b.T.Errorf("row %q still has an intent", e.Key)
		}
		return nil
	}))
}

func TestClearsUpAfterProxies(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "a")
		b.Set(b.Table(testbed.Source), "a#settings", "stray")
		copyTo(b, "*")
		m, past := openMirror(b), time.Now().Add(-time.Hour)
		leaveIntent(b, m, keys[0], past)
		leaveIntent(b, m, "a#deleted#row", past)
		b.Set(b.Table(testbed.Source), keys[1], "journalled")
		b.Must(m.Journal.Add(b.Ctx, []meta.Intent{meta.NewIntent(keys[1], past)})[0].Err)
		if res := mustSweep(b, of("*")); res.Differences() != 0 || res.InFlight != 1 ||
			res.Unfit != 1 || !b.State().Of("a").Swept {
			t.Errorf("got %+v", res)
		}
		wantNoIntents(b, m)
		b.Must(m.Journal.Each(b.Ctx, []row.Range{{}}, func(key string, _ []meta.Intent) error {
			return fmt.Errorf("%q is left", key)
		}))
		if marked, err := m.Marks.HasStrays(b.Ctx, "a", m.Tables.Target, bt.ReadOptions{}); err != nil || !marked ||
			len(b.State().Named()) > 0 {
			t.Errorf("stray marked: %v, %v; named %v", marked, err, b.State().Named())
		}
	})
}

func TestRollbackVoidsARunningSweep(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 1, "a")
		if _, err := verify.Sweep(b.Ctx, b.Config, of("a")); !errors.As(err, new(*tenants.Refusal)) {
			t.Errorf("pending: %v", err)
		}
		copyTo(b, "a")
		hold := b.Server.Hold(emulator.Match{Table: testbed.Source, Method: "ReadRows"})
		wait := start(b.Ctx, b.Config, of("a"))
		<-hold.Arrived()
		b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungReplicate})
		b.Force(tenants.RungVerify, "a")
		hold.Release()
		if _, err := wait(); !errors.As(err, new(*tenants.Refusal)) || b.State().Of("a").Swept {
			t.Errorf("got %v", err)
		}
		if res := mustSweep(b, of("a")); res.Resumed || res.Elapsed < b.Config.Timing.Settle() {
			t.Errorf("the next sweep: %+v", res)
		}
	})
}

func TestSweepOvertakenByTheSwitchStillEndsAsTheFinalOne(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 1, "a")
		copyTo(b, "a")
		mustSweep(b, of("a"))
		hold := b.Server.Hold(emulator.Match{Table: testbed.Source, Method: "ReadRows"})
		wait := start(b.Ctx, b.Config, of("a"))
		<-hold.Arrived()
		b.Force(tenants.RungSwitchRead, "a")
		hold.Release()
		if res, err := wait(); err != nil || !b.State().Of("a").SweptAtSwitch {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

func TestWriterOutsideTheProxyIsCaughtBeforeStopWrite(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(5, 1, "a")
		copyTo(b, "a")
		mustSweep(b, of("a"))
		b.Force(tenants.RungSwitchRead, "a")
		for n := range 2 {
			b.Set(b.Table(testbed.Source), keys[2], fmt.Sprint(n))
			res, err := verify.Sweep(b.Ctx, b.Config, of("a"))
			named := err != nil && strings.Contains(err.Error(), keys[2]) &&
				len(res.Bypassed) == 1 && res.Bypassed[0].Key == keys[2]
			if !errors.Is(err, verify.ErrDifferences) || !named || res.Repaired != 1 || b.State().Of("a").Swept {
				t.Fatalf("a writer that goes on: %+v, %v", res, err)
			}
		}
		if res := mustSweep(b, of("a")); len(res.Bypassed) > 0 || !b.State().Of("a").SweptAtSwitch {
			t.Errorf("a writer that has stopped: %+v", res)
		}
	})
}

func TestAudit(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(6, 1, "a")
		b.Fill(2, 1, "skipped")
		b.Append(log.Entry{Kind: log.KindSkip, Tenants: []string{"skipped"}})
		copyTo(b, "*")
		if _, err := verify.Audit(b.Ctx, b.Config, verify.Options{}); !errors.As(err, new(*tenants.Refusal)) {
			t.Fatalf("before stop-write: %v", err)
		}
		b.Force(tenants.RungStopWrite, "*")
		app, m := b.App("app"), openMirror(b)
		b.Set(app, keys[0], "at home")
		b.Delete(app, keys[1])
		b.Set(b.Table(testbed.Source), keys[2], "by a proxy that crashed")
		leaveIntent(b, m, keys[2], time.Now())
		res, err := verify.Audit(b.Ctx, b.Config, verify.Options{})
		if err != nil || !res.Clean() || res.Settled != 1 || res.AtHome != 2 || res.Under != b.State().Seq {
			t.Fatalf("a sound migration: %+v, %v", res, err)
		}
		wantNoIntents(b, m)

		time.Sleep(2 * time.Minute)
		b.Set(b.Table(testbed.Source), "nobody's", "v")
		for _, key := range []string{keys[0], keys[1], keys[4]} {
			overwrite(b, m, testbed.Source, key, cell(time.Now().UnixMilli()*1000, "behind the proxy"))
		}
		for range 2 { // it repairs nothing
			res, err = verify.Audit(b.Ctx, b.Config, verify.Options{})
			b.Must(err)
			var got []string
			for _, f := range slices.Concat(res.Changed, res.Unaccounted) {
				got = append(got, f.Key)
			}
			if res.Clean() || !slices.Equal(got, []string{keys[0], keys[1], keys[4], "nobody's"}) {
				t.Errorf("got %+v", res)
			}
		}
	})
}

// lossy is a layout that keeps only the first cell of a row.
type lossy struct{ layout.Keys }

func (lossy) Schema(source row.Schema) (row.Schema, error) { return source, nil }

func (lossy) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	return append(dst, source.Cells[0]), nil
}

func (lossy) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	return append(dst, stored...), nil
}

var registerLossy = sync.OnceValue(func() error {
	return layout.Register("lossy", 1, func(_ layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return lossy{keys}, nil
	})
})

func TestLayoutThatLosesDataIsNeverProven(t *testing.T) {
	if err := registerLossy(); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, testbed.Options{Layout: config.Layout{Kind: "lossy"}}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "a")
		overwrite(b, openMirror(b), testbed.Source, keys[1], cell(2000, "kept"), cell(1000, "lost"))
		copyTo(b, "a")
		res, err := verify.Sweep(b.Ctx, b.Config, of("a"))
		if !errors.Is(err, jobs.ErrFailedKeys) || !errors.Is(err, verify.ErrDifferences) ||
			res.FailedKeys[0].Key != keys[1] || b.State().Of("a").Swept {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

func TestProcessesShareASweep(t *testing.T) {
	eachLayout(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(60, 3, "a")
		copyTo(b, "a")
		m := openMirror(b)
		for i := 0; i < len(keys); i += 20 {
			overwrite(b, m, testbed.Target, keys[i])
			overwrite(b, m, testbed.Source, keys[i+10])
		}
		opts := verify.Options{Tenants: []string{"a"}, Workers: 2, Rate: jobs.Rate{Rows: 10}}
		first, second := start(b.Ctx, b.As("w1"), opts), start(b.Ctx, b.As("w2"), opts)
		for _, wait := range []func() (jobs.Result, error){first, second} {
			if res, err := wait(); err != nil || res.Missing != 9 || res.Extra != 9 ||
				res.Matching != 162 || len(res.Proven) != 1 {
				t.Errorf("got %+v, %v", res, err)
			}
		}
	})
}
