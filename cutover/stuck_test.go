package cutover_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// picky refuses the value "bad", as a layout for JSON refuses what is not JSON.
type picky struct{ layout.Keys }

func (picky) Schema(row.Schema) (row.Schema, error) {
	return row.Schema{Families: []row.Family{{Name: "x"}}}, nil
}

func (picky) Encode(dst []row.Cell, slot layout.Slot, r row.Row) ([]row.Cell, error) {
	for _, c := range r.Cells {
		if string(c.Value) == "bad" {
			return nil, errors.New("not JSON")
		}
		dst = append(dst, row.Cell{Family: "x", Qualifier: []byte(slot.Column), Timestamp: c.Timestamp, Value: c.Value})
	}
	return dst, nil
}

func (picky) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	for _, c := range stored {
		dst = append(dst, row.Cell{Family: "d", Qualifier: []byte("c"), Timestamp: c.Timestamp, Value: c.Value})
	}
	return dst, nil
}

var registerPicky = sync.OnceValue(func() error {
	return layout.Register("picky", 1, func(_ layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return picky{keys}, nil
	})
})

// eachStuckRow runs test for each way in which a row that holds "bad" can be one that the target refuses.
func eachStuckRow(t *testing.T, test func(*testing.T, *testbed.Bed)) {
	if err := registerPicky(); err != nil {
		t.Fatal(err)
	}
	for name, l := range map[string]config.Layout{
		"a refused value":                  {Kind: "picky"},
		"a refused value among neighbours": {Kind: "picky", Key: testbed.Pack.Key},
		"copy, too large":                  testbed.Copy,
		"pack, too large":                  testbed.Pack,
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: l}, func(t *testing.T, b *testbed.Bed) {
				b.Server.Intercept(func(c emulator.Call) emulator.Fault {
					if c.Table == testbed.Target && c.Method == "CheckAndMutateRow" &&
						setsBad(c.Request.(*pb.CheckAndMutateRowRequest)) {
						return emulator.Fault{Err: status.Error(codes.FailedPrecondition, "the row would exceed the limit")}
					}
					return emulator.Fault{}
				})
				test(t, b)
			})
		})
	}
}

func setsBad(req *pb.CheckAndMutateRowRequest) bool {
	return slices.ContainsFunc(slices.Concat(req.TrueMutations, req.FalseMutations), func(mut *pb.Mutation) bool {
		return mut.GetSetCell().GetFamilyName() != "_btm" && bytes.Contains(mut.GetSetCell().GetValue(), []byte("bad"))
	})
}

const neighbour = "acme#u#q"

func TestAStuckRowShutsTheGateAndShowsInStatus(t *testing.T) {
	eachStuckRow(t, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Set(app, key, "fine")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Sweep("acme")
		b.Set(app, key, "bad")
		time.Sleep(time.Minute)
		b.Set(app, neighbour, "next door")
		time.Sleep(time.Second)
		wantWarning(t, b, key)
		if stuck := statusOf(b).Tenants[0].Stuck; len(stuck) != 1 || stuck[0].Key != key || stuck[0].Reason == "" {
			t.Errorf("status lists %+v", stuck)
		}
		refusedBy(t, b.TryAdvance(tenants.StopWrite, "acme"), "stuck", "migratectl verify acme")
		if res, err := sweep(b, verify.Options{}); !errors.Is(err, jobs.ErrFailedKeys) || res.Failed != 1 {
			t.Errorf("the sweep gave %+v, %v", res, err)
		}
		b.Set(app, key, "mended")
		time.Sleep(time.Second)
		b.Sweep("acme")
		b.Advance(tenants.StopWrite, "acme")
		wantSourcesRows(t, b, app)
	})
}

func TestARowThatSticksAfterTheGateCanBeDeletedOrReplaced(t *testing.T) {
	for want, mend := range map[string]func(*bigtable.Mutation){
		"": (*bigtable.Mutation).DeleteRow,
		"new": func(mut *bigtable.Mutation) {
			mut.DeleteRow()
			mut.Set("d", "c", 2000, []byte("new"))
		},
		"overwritten": func(mut *bigtable.Mutation) { mut.Set("d", "c", 1000, []byte("overwritten")) },
	} {
		eachStuckRow(t, func(t *testing.T, b *testbed.Bed) {
			if want == "overwritten" && b.Config.Layout.Kind == "copy" {
				return // Bigtable alone could tell whether the result fits
			}
			app, other := b.App("app"), b.App("other")
			b.Set(app, key, "fine")
			b.Migrate(tenants.SwitchRead, "*")
			b.Set(app, key, "bad")
			b.Set(app, neighbour, "before")
			b.Force(tenants.RungStopWrite, "*")

			b.Set(other, neighbour, "after")
			wantError(t, set(b, app, key, "d", 3000, "more"), "")
			if b.Get(other, key) != "bad" || b.Get(app, neighbour) != "after" {
				t.Errorf("the rows read %s", all(b, app))
			}
			_, err := finish(b)
			wantError(t, err, "delete or replace it")

			mut := bigtable.NewMutation()
			mend(mut)
			b.Must(app.Apply(b.Ctx, key, mut))
			_, err = finish(b)
			b.Must(err)
			if b.Get(other, key) != want || b.Get(other, neighbour) != "after" {
				t.Errorf("after finish the rows read %s", all(b, other))
			}
		})
	}
}

// grow adds cells to the row.
func grow(b *testbed.Bed, table testbed.Table, from, n int) {
	b.T.Helper()
	mut := bigtable.NewMutation()
	for i := from; i < from+n; i++ {
		mut.Set("d", fmt.Sprintf("c%03d", i/250), bigtable.Timestamp(1000*(250-i%250)), []byte("v"))
	}
	b.Must(table.Apply(b.Ctx, key, mut))
}

func loseOneReply(b *testbed.Bed, app testbed.Table) {
	b.Server.Inject(emulator.Fault{
		Match: emulator.Match{Table: testbed.Source, Method: "MutateRow"}, Times: 1, LoseReply: true,
	})
	b.Must(set(b, app, key, "e", 1000, "its reply was lost"))
}

func TestCopyCarriesARowOfMoreCellsThanOneWriteHolds(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "*")
		b.Sweep("*")
		grow(b, app, 0, 60_000)
		grow(b, app, 60_000, 41_000)
		loseOneReply(b, app)
		b.Migrate(tenants.StopWrite, "*")
		b.Must(set(b, app, key, "e", 1000, "at home"))
		r, err := b.Table(testbed.Target).ReadRow(b.Ctx, key)
		if err != nil || len(r["d"]) != 101_000 || string(r["e"][0].Value) != "at home" {
			t.Errorf("the target has %d cells (%v)", len(r["d"]), err)
		}
	})
}

func TestARowThatIsHalfCopiedIsNeverRead(t *testing.T) {
	defer mapper.NarrowParts(10)()
	for _, l := range []config.Layout{testbed.Copy, testbed.Salted} {
		for part := range 4 {
			testbed.Run(t, testbed.Options{Layout: l}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				grow(b, app, 0, 30)
				b.Migrate(tenants.StopWrite, "*")
				b.Must(set(b, b.Table(testbed.Source), key, "e", 1000, "behind the proxy"))
				var parts atomic.Int64
				heal := b.Server.Intercept(func(c emulator.Call) emulator.Fault {
					if c.Table == testbed.Target && c.Method == "CheckAndMutateRow" && parts.Add(1) > int64(part) {
						return emulator.Fault{Err: status.Error(codes.PermissionDenied, "stopped")}
					}
					return emulator.Fault{}
				})
				_, err := verify.Sweep(b.Ctx, b.Config, verify.Options{Tenants: []string{"*"}})
				wantError(t, err, "stopped")
				if r, err := app.ReadRow(b.Ctx, key); err != nil || len(r["d"]) != 30 {
					t.Errorf("after %d parts the row has %d cells (%v)", part, len(r["d"]), err)
				}
				heal()
				if part > 0 {
					b.Migrate(tenants.Finished, "*")
					wantSourcesRows(t, b, app)
				}
			})
		}
	}
}
