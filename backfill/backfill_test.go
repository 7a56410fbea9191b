package backfill_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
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
)

var layouts = map[string]config.Layout{
	"copy": testbed.Copy, "salted": testbed.Salted, "reordered": testbed.Reordered, "pack": testbed.Pack,
}

func of(names ...string) backfill.Options { return backfill.Options{Tenants: names} }

func openMirror(b *testbed.Bed) *protocol.Migration {
	m, err := protocol.Open(b.Ctx, b.Config, tables.Batch)
	b.Must(err)
	b.T.Cleanup(func() { _ = m.Close(b.Ctx) })
	_, err = m.Load(b.Ctx)
	b.Must(err)
	return m
}

// copied returns the source keys of the rows in the target, and checks that each holds its own key.
func copied(b *testbed.Bed) (keys []string) {
	b.T.Helper()
	b.Must(reader.Each(openMirror(b).Reader.Scan(b.Ctx, []row.Range{{}}, bt.ReadOptions{}), func(e *reader.Entry) error {
		if len(e.Cells) != 1 || string(e.Cells[0].Value) != e.Key || e.Cells[0].Timestamp != 1000 {
			b.T.Errorf("row %q holds %v", e.Key, e.Cells)
		}
		keys = append(keys, e.Key)
		return nil
	}))
	slices.Sort(keys)
	return keys
}

func wantCopied(b *testbed.Bed, want []string) {
	b.T.Helper()
	if diff := cmp.Diff(want, copied(b)); diff != "" {
		b.T.Errorf("the target's rows (-want +got):\n%s", diff)
	}
}

// start runs a backfill, and returns a function that waits for it.
func start(ctx context.Context, cfg config.Config, opts backfill.Options) func() (jobs.Result, error) {
	var (
		res  jobs.Result
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		res, err = backfill.Run(ctx, cfg, opts)
	}()
	return func() (jobs.Result, error) {
		<-done
		return res, err
	}
}

// writing matches the bulk write that holds a key.
func writing(key string) emulator.Match {
	return emulator.Match{Table: testbed.Target, Method: "MutateRows", When: func(req proto.Message) bool {
		return slices.ContainsFunc(req.(*pb.MutateRowsRequest).Entries, func(e *pb.MutateRowsRequest_Entry) bool {
			return string(e.RowKey) == key
		})
	}}
}

func TestCopiesOnlyItsTenants(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				want := b.Fill(60, 3, "a", "c")
				b.Fill(5, 3, "b")
				b.Set(b.Table(testbed.Source), "a#settings", "stray")
				b.Force(tenants.RungReplicate, "a", "b", "c")
				opts := of("c", "a", "a")
				opts.BatchRows = 50
				var last jobs.Progress
				opts.OnProgress = func(p jobs.Progress) { last = p }
				res, err := backfill.Run(b.Ctx, b.Config, opts)
				b.Must(err)
				wantCopied(b, want)
				if res.Copied != 360 || res.Unfit != 1 || last.Fraction != 1 || last.Rows != 360 || res.Elapsed != 0 {
					t.Errorf("result %+v, last progress %+v", res, last)
				}
				if s := b.State(); !s.Of("a").Backfilled || s.Of("b").Backfilled || !s.Of("c").Backfilled {
					t.Error("the wrong tenants are backfilled")
				}
				seq := b.State().Seq
				if res, err := backfill.Run(b.Ctx, b.Config, opts); err != nil || res.Rows != 0 || b.State().Seq != seq {
					t.Errorf("a second run did something: %+v, %v", res, err)
				}
			})
		})
	}
}

func TestEveryoneLeavesNamedTenantsOut(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		want := b.Fill(3, 2, "a", "late")
		b.Fill(3, 2, "named")
		b.Force(tenants.RungReplicate, "named")
		b.Force(tenants.RungReplicate, "*")
		hold := b.Server.Hold(writing(want[0]))
		opts := of("*")
		opts.BatchRows = 1
		wait := start(b.Ctx, b.Config, opts)
		<-hold.Arrived()
		b.Append(log.Entry{Kind: log.KindHold, Tenants: []string{"late"}})
		time.Sleep(2 * b.Config.Timing.Poll)
		hold.Release()
		_, err := wait()
		b.Must(err)
		wantCopied(b, want)
		if s := b.State(); !s.Of("a").Backfilled || !s.Of("late").Backfilled || s.Of("named").Backfilled {
			t.Error("the wrong tenants are backfilled")
		}
	})
}

func TestRefusals(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Force(tenants.RungVerify, "far")
		for name, next := range map[string]string{
			"a": "migratectl advance a --to replicate", "far": "migratectl verify far",
		} {
			_, err := backfill.Run(b.Ctx, b.Config, of(name))
			if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || refusal.Next != next {
				t.Errorf("%s: %v", name, err)
			}
		}
		a := []string{"a"}
		for _, opts := range []backfill.Options{{}, of("a#b"), {Tenants: a, Workers: -1}, {
			Tenants: a, Rate: backfill.Rate{Rows: -1},
		}, {Tenants: a, KeysArePrefixes: true}, {Tenants: a, Sample: 0.5}, {Tenants: a, NoRepair: true}} {
			if _, err := backfill.Run(b.Ctx, b.Config, opts); !errors.Is(err, config.ErrInvalid) {
				t.Errorf("%+v: %v", opts, err)
			}
		}
	})
}

func TestWrongTemplateFailsBeforeTheJobBegins(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		for i := range 60 {
			b.Set(b.Table(testbed.Source), fmt.Sprint("a#", i), "v")
		}
		b.Force(tenants.RungReplicate, "a")
		seq := b.State().Seq
		if _, err := backfill.Run(b.Ctx, b.Config, of("a")); !errors.Is(err, config.ErrInvalid) || b.State().Seq != seq {
			t.Errorf("got %v", err)
		}
	})
}

func TestResumeIsNotFooledByALaterRow(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(100, 1, "a")
		b.Force(tenants.RungReplicate, "a")
		opts := backfill.Options{Tenants: []string{"a"}, Workers: 1, BatchRows: 10}
		remove := b.Server.Inject(emulator.Fault{Match: writing(keys[50]), Err: status.Error(codes.Unavailable, "down")})
		if _, err := backfill.Run(b.Ctx, b.Config, opts); status.Code(err) != codes.Unavailable ||
			b.State().Of("a").Backfilled {
			t.Fatalf("got %v", err)
		}
		remove()
		wantCopied(b, keys[:50])
		const later = "a#u0100#p00"
		b.Set(b.Table(testbed.Source), later, later)
		b.Set(b.Table(testbed.Target), later, later)
		b.Server.Inject(emulator.Fault{Match: writing(keys[49]), Err: status.Error(codes.PermissionDenied, "copied twice")})
		res, err := backfill.Run(b.Ctx, b.Config, opts)
		b.Must(err)
		wantCopied(b, append(keys, later))
		if !res.Resumed || res.Copied != 101 {
			t.Errorf("result %+v", res)
		}
	})
}

func TestKeyLists(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(400, 3, "a")
		other := b.Fill(2, 2, "b", "c")
		b.Force(tenants.RungReplicate, "a", "b", "c")

		before := b.Server.Stats(testbed.Source).RowsScanned
		_, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"c"}, Keys: backfill.Keys()})
		b.Must(err)
		if b.Server.Stats(testbed.Source).RowsScanned != before {
			t.Error("an empty list read the source")
		}

		list := append(slices.Clone(keys[:1100]), other[0], "a#absent#row")
		slices.Reverse(list)
		_, err = backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a"}, Keys: backfill.Keys(list...)})
		b.Must(err)
		_, err = backfill.Run(b.Ctx, b.Config, backfill.Options{
			Tenants: []string{"b"}, Keys: backfill.Keys("b#u0001#"), KeysArePrefixes: true,
		})
		b.Must(err)
		wantCopied(b, append(keys[:1100], other[2:4]...))
	})
}

func TestRetryAfterTheLastListedRowReadsNoMore(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(10, 1, "a")
		b.Force(tenants.RungReplicate, "a")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, AfterRows: 2})
		_, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a"}, Keys: backfill.Keys(keys[3:5]...)})
		b.Must(err)
		wantCopied(b, keys[3:5])
	})
}

func TestEndsThoughInsertsOutrunIt(t *testing.T) {
	for name, format := range map[string]string{"at the end": "a#z#%08d", "between old rows": "a#u0001#q%08d"} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
				keys := b.Fill(4, 2, "a")
				b.Force(tenants.RungReplicate, "a")
				// Each read breaks after two rows, so the scan sees inserts as it would on a large table.
				b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, AfterRows: 2})
				inserted := 0
				b.Server.Intercept(func(c emulator.Call) emulator.Fault {
					if c.Table != testbed.Target || c.Method != "MutateRows" {
						return emulator.Fault{}
					}
					for range 2 {
						key := fmt.Sprintf(format, inserted)
						b.Set(b.Table(testbed.Source), key, key)
						inserted++
					}
					return emulator.Fault{Latency: 8 * time.Second}
				})
				ctx, cancel := context.WithTimeout(b.Ctx, time.Hour)
				defer cancel()
				_, err := backfill.Run(ctx, b.Config, backfill.Options{Tenants: []string{"a"}, Workers: 1, BatchRows: 1})
				b.Must(err)
				got := copied(b)
				if missing := slices.DeleteFunc(keys,
					func(key string) bool { return slices.Contains(got, key) }); len(missing) > 0 {
					t.Errorf("old rows were not copied: %q", missing)
				}
			})
		})
	}
}

// unreadable makes reads that want the cells of a row fail, as they do for one that is too large.
func unreadable(b *testbed.Bed, table, key string) (remove func()) {
	return b.Server.Inject(emulator.Fault{
		Err: status.Error(codes.FailedPrecondition, "the row exceeds the limit of 256 MiB"),
		Match: emulator.Match{Table: table, Method: "ReadRows", When: func(m proto.Message) bool {
			req := m.(*pb.ReadRowsRequest)
			return req.Filter == nil && row.Covers(bt.Ranges(req.Rows), key)
		}},
	})
}

func TestFailedKeysShutOnlyTheirTenantsGate(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(5, 1, "a", "b", "c")
		b.Force(tenants.RungReplicate, "a", "b", "c")
		large, refused := keys[2], keys[12]
		readable := unreadable(b, testbed.Source, large)
		writable := b.Server.Inject(emulator.Fault{EntryErr: func(_ int, key []byte) error {
			if string(key) == refused {
				return status.Error(codes.InvalidArgument, "no")
			}
			return nil
		}})
		res, err := backfill.Run(b.Ctx, b.Config, of("a", "b", "c"))
		if !errors.Is(err, jobs.ErrFailedKeys) || !strings.Contains(err.Error(), large) || res.Failed != 2 ||
			res.FailedKeys[0].Key != large || res.FailedKeys[1].Key != refused || !slices.Equal(res.Complete, []string{"b"}) {
			t.Fatalf("got %+v, %v", res, err)
		}
		if s := b.State(); s.Of("a").Backfilled || !s.Of("b").Backfilled || s.Of("c").Backfilled || len(copied(b)) != 13 {
			t.Fatal("the wrong gates are open, or the job did not carry on")
		}
		readable()
		res, err = backfill.Run(b.Ctx, b.Config, of("a", "b", "c"))
		if res.Failed != 1 || !b.State().Of("a").Backfilled {
			t.Fatalf("first rerun: %+v, %v", res, err)
		}
		writable()
		res, err = backfill.Run(b.Ctx, b.Config, of("a", "b", "c"))
		if err != nil || res.Failed != 0 || res.Copied != 15 || res.Rows != 15 {
			t.Fatalf("second rerun: %+v, %v", res, err)
		}
		wantCopied(b, keys)
	})
}

// swelling is a layout that stores the second user's row in more cells than one write may hold.
type swelling struct{ layout.Keys }

func (swelling) Schema(source row.Schema) (row.Schema, error) { return source, nil }

func (swelling) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	dst = append(dst, source.Cells...)
	for i := 0; strings.Contains(source.Key, "u0001") && i < bt.MaxMutations; i++ {
		dst = append(dst, row.Cell{
			Family: "e", Qualifier: fmt.Appendf(nil, "%03d", i/250), Timestamp: int64(1000 * (250 - i%250)),
		})
	}
	return dst, nil
}

func (swelling) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	return append(dst, stored[0]), nil
}

var registerSwelling = sync.OnceValue(func() error {
	return layout.Register("swelling", 1, func(_ layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return swelling{keys}, nil
	})
})

func TestRowWithMoreCellsThanOneWriteHolds(t *testing.T) {
	if err := registerSwelling(); err != nil {
		t.Fatal(err)
	}
	testbed.Run(t, testbed.Options{Layout: config.Layout{Kind: "swelling"}}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "a")
		b.Force(tenants.RungReplicate, "a")
		res, err := backfill.Run(b.Ctx, b.Config, of("a"))
		if err != nil || res.Copied != 3 || !b.State().Of("a").Backfilled {
			t.Errorf("got %+v, %v", res, err)
		}
		wide, err := b.Table(testbed.Target).ReadRow(b.Ctx, keys[1])
		if cells := len(wide["d"]) + len(wide["e"]); err != nil || cells != 100_001 {
			t.Errorf("the row has %d cells (%v)", cells, err)
		}
	})
}

func TestTenantThatLeavesGetsNoMoreWritesAndNoProof(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(6, 1, "a", "b")
		b.Force(tenants.RungReplicate, "a", "b")
		hold := b.Server.Hold(writing(keys[0]))
		wait := start(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a", "b"}, Workers: 1, BatchRows: 2})
		<-hold.Arrived()
		b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungPending})
		state := b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"a"}, To: tenants.RungReplicate})
		time.Sleep(4 * b.Config.Timing.Poll)
		if members, err := b.Control().Members(b.Ctx); err != nil || len(members) != 1 || members[0].Ack >= state.Seq-1 {
			t.Errorf("the worker acknowledged with a write in flight: %v, %v", members, err)
		}
		hold.Release()
		_, err := wait()
		if refusal, ok := errors.AsType[*tenants.Refusal](err); !ok || !slices.Equal(refusal.Tenants, []string{"a"}) {
			t.Errorf("got %v", err)
		}
		wantCopied(b, slices.Concat(keys[:2], keys[6:]))
		if s := b.State(); s.Of("a").Backfilled || !s.Of("b").Backfilled {
			t.Error("the wrong tenants are backfilled")
		}
	})
}

func TestWriteOfUnknownOutcomeHoldsTheNextMoveBack(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(2, 1, "a")
		b.Force(tenants.RungReplicate, "a")
		b.Server.Inject(emulator.Fault{Match: writing(keys[0]), Times: 1, Late: 25 * time.Second})
		began := time.Now()
		wait := start(b.Ctx, b.Config, of("a"))
		time.Sleep(time.Second)
		synctest.Wait()
		if !b.State().Of("a").Backfilled {
			t.Error("the write was not retried")
		}
		b.Force(tenants.RungVerify, "a")
		if waited := time.Since(began); waited < b.Config.Timing.Settle() {
			t.Errorf("the move was acknowledged after %v", waited)
		}
		_, err := wait()
		b.Must(err)
	})
}

func TestExclusionsAndDryRun(t *testing.T) {
	configure := func(c *config.Config) {
		c.Exclude = config.Exclude{Families: []string{"e"}, Keys: []string{"{tenant}#tmp#{rest}"}}
	}
	testbed.Run(t, testbed.Options{Configure: configure}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(4, 1, "a")
		b.Set(b.Table(testbed.Source), "a#tmp#1", "v")
		for _, key := range []string{keys[0], "a#only#e"} {
			mut := bigtable.NewMutation()
			mut.Set("e", "x", 1000, []byte("v"))
			b.Must(b.Table(testbed.Source).Apply(b.Ctx, key, mut))
		}
		b.Force(tenants.RungReplicate, "a")
		remove := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
			if c.Method != "ReadRows" && c.Method != "SampleRowKeys" {
				t.Errorf("a dry run called %s on %s", c.Method, c.Table)
			}
			return emulator.Fault{}
		})
		dry, err := backfill.Run(b.Ctx, b.Config, backfill.Options{Tenants: []string{"a"}, DryRun: true})
		b.Must(err)
		remove()
		res, err := backfill.Run(b.Ctx, b.Config, of("a"))
		b.Must(err)
		if dry.Counts != res.Counts || res.Copied != 4 || res.Excluded != 2 ||
			res.ExcludedCells != 3 || res.ExcludedBytes == 0 {
			t.Errorf("dry run %+v, real run %+v", dry.Counts, res.Counts)
		}
		wantCopied(b, keys)
	})
}

func TestClear(t *testing.T) {
	for name, layout := range layouts {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				b.Fill(5, 2, "a")
				kept := b.Fill(5, 2, "b")
				b.Force(tenants.RungReplicate, "b")
				_, err := backfill.Run(b.Ctx, b.Config, of("b"))
				b.Must(err)
				want := b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange(""))

				b.Force(tenants.RungReplicate, "*")
				_, err = backfill.Run(b.Ctx, b.Config, of("*"))
				b.Must(err)
				m := openMirror(b)
				slot, err := m.Mapper.Layout.Locate("a#gone#p00")
				b.Must(err)
				b.Must(meta.Place(b.Ctx, m.Tables.Target,
					[]meta.Placed{{Intent: meta.NewIntent("a#gone#p00", time.Now()), Row: slot.Row}})[0].Err)
				if _, err := backfill.Clear(b.Ctx, b.Config, of("a")); !errors.As(err, new(*tenants.Refusal)) {
					t.Fatalf("got %v", err)
				}

				b.Append(log.Entry{Kind: log.KindMove, Tenants: []string{"*"}, To: tenants.RungPending})
				res, err := backfill.Clear(b.Ctx, b.Config, of("*"))
				b.Must(err)
				if diff := cmp.Diff(want, b.Dump(b.Table(testbed.Target), bigtable.InfiniteRange(""))); diff != "" ||
					res.Deleted == 0 {
					t.Errorf("deleted %d; the target (-want +got):\n%s", res.Deleted, diff)
				}
				wantCopied(b, kept)
				history, err := b.Control().History(b.Ctx)
				b.Must(err)
				if history[len(history)-1].Kind != log.KindReset ||
					len(b.Dump(b.Table(testbed.Source), bigtable.InfiniteRange(""))) != 20 {
					t.Error("the reset is not in the log, or the source has changed")
				}
			})
		})
	}
}
