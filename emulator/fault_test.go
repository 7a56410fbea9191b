package emulator_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/bigtable"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
)

var (
	errDenied = status.Error(codes.PermissionDenied, "injected")
	writes    = emulator.Match{Method: "MutateRow"}
)

func async(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestFaultsMatch(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.Inject(emulator.Fault{Match: emulator.Match{Table: "other"}, Err: errDenied})
		remove := f.Inject(emulator.Fault{Err: errDenied, Match: emulator.Match{
			Table: "t", Method: "MutateRow", Caller: "raw",
			When: func(req proto.Message) bool { return string(req.(*btpb.MutateRowRequest).RowKey) == "bad" },
		}})
		f.ok(f.once(f.ctx, "good", "v"))
		f.fails(codes.PermissionDenied, f.once(f.ctx, "bad", "v"))
		f.fails(codes.PermissionDenied,
			f.table.Apply(metadata.AppendToOutgoingContext(f.ctx, emulator.CallerHeader, "raw"), "bad", sets("a q 0 v")))
		f.equal(f.row("bad"), "")
		f.put("bad", "a q 0 v")
		remove()
		f.ok(f.once(f.ctx, "bad", "v"))
	})
}

func TestFaultsCombine(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Inject(emulator.Fault{Match: writes, Err: errDenied, Times: 1, Latency: time.Second})
		f.Inject(emulator.Fault{Match: writes, LoseReply: true, Times: 1})
		f.Inject(emulator.Fault{Match: writes, Latency: time.Minute})
		began := time.Now()
		f.fails(codes.PermissionDenied, f.once(f.ctx, "denied", "v"))
		f.equal(time.Since(began), 61*time.Second)
		f.fails(codes.Unavailable, f.once(f.ctx, "lost", "v"))
		f.ok(f.once(f.ctx, "slow", "v"))
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.fails(codes.DeadlineExceeded, f.once(ctx, "too slow", "v"))
		time.Sleep(time.Hour)
		f.equal(f.keys(nil), []string{"lost", "slow"})
	})
}

func TestHang(t *testing.T) {
	inBubble(t, func(f *fixture) {
		remove := f.Inject(emulator.Fault{Match: writes, Hang: true})
		patient := async(func() error { return f.once(f.ctx, "patient", "v") })
		ctx, cancel := context.WithTimeout(f.ctx, time.Hour)
		defer cancel()
		f.fails(codes.DeadlineExceeded, f.once(ctx, "impatient", "v"))
		f.equal(len(f.keys(nil)), 0)
		remove()
		f.ok(<-patient)
		f.equal(f.keys(nil), []string{"patient"})
	})
}

func TestLateWrite(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Inject(emulator.Fault{Late: time.Minute, Times: 1})
		f.fails(codes.Unavailable, f.once(f.ctx, "k", "first"))
		f.ok(f.once(f.ctx, "k", "second"))
		time.Sleep(59 * time.Second)
		f.equal(f.row("k"), "a:q@0=second")
		time.Sleep(2 * time.Second)
		f.equal(f.row("k"), "a:q@0=first")
	})
}

func TestBrokenScan(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.fill(10, 1)
		f.Inject(emulator.Fault{AfterRows: 3, Err: errDenied, Times: 1})
		f.put(rowKey(0), "a q 0 v")
		msgs, err := drain(f.raw.ReadRows(f.ctx, &btpb.ReadRowsRequest{TableName: tableName}))
		f.fails(codes.PermissionDenied, err)
		f.equal(len(msgs[0].Chunks), 3)

		f.Inject(emulator.Fault{AfterRows: 4, Times: 1})
		f.equal(len(f.keys(bigtable.InfiniteRange(""))), 10)
		f.equal(f.Stats("t").Calls["ReadRows"], 3)

		remove := f.Inject(emulator.Fault{AfterRows: 4, Hang: true})
		rows := 0
		f.ok(f.table.ReadRows(f.ctx, bigtable.InfiniteRange(""), func(bigtable.Row) bool {
			rows++
			if rows == 4 {
				f.equal(f.Stats("t").RowsRead, 3+10+4)
				remove()
			}
			return true
		}))
		f.equal(rows, 10)
	})
}

func TestEntryErr(t *testing.T) {
	f := inMemory(t)
	f.Inject(emulator.Fault{EntryErr: func(i int, _ []byte) error { return []error{errDenied, nil}[i] }})
	errs, err := f.table.ApplyBulk(f.ctx, []string{"1", "2"}, []*bigtable.Mutation{sets("a q 1 x"), sets("a q 1 x")})
	f.ok(err)
	f.fails(codes.PermissionDenied, errs[0])
	f.equal(f.keys(nil), []string{"2"})
}

func TestIntercept(t *testing.T) {
	inBubble(t, func(f *fixture) {
		var seen []any
		remove := f.Intercept(func(c emulator.Call) emulator.Fault {
			seen = append(seen, c.Table, c.Method,
				c.Caller, time.Until(c.Deadline), proto.Equal(c.Request, setRequest("k", "v")))
			return emulator.Fault{Err: errDenied}
		})
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.fails(codes.PermissionDenied, f.once(ctx, "k", "v"))
		remove()
		f.ok(f.once(ctx, "k", "v"))
		f.equal(seen, []any{"t", "MutateRow", "raw", time.Second, true})
	})
}

func TestHeldWriteOutlivesItsCaller(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		hold := f.Hold(writes)
		ctx, cancel := context.WithCancel(f.ctx)
		result := async(func() error { return f.table.Apply(ctx, "k", sets("a q 1 held")) })
		<-hold.Arrived()
		cancel()
		f.fails(codes.Canceled, <-result)
		f.put("k", "a q 1 next")
		f.equal(f.row("k"), "a:q@1=next")
		hold.Release()
		<-hold.Done()
		f.equal(f.row("k"), "a:q@1=held")
	})
}

func TestHeldReplyIsStale(t *testing.T) {
	onBothTransports(t, func(f *fixture) {
		f.put("k", "a q 1 old")
		hold := f.HoldReply(emulator.Match{Method: "ReadRows"})
		var r bigtable.Row
		result := async(func() (err error) {
			r, err = f.table.ReadRow(f.ctx, "k")
			return err
		})
		<-hold.Arrived()
		f.put("k", "a q 1 new")
		hold.Release()
		f.ok(<-result)
		f.equal(string(r["a"][0].Value), "old")
	})
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Inject(emulator.Fault{Late: time.Hour, Times: 1})
		f.fails(codes.Unavailable, f.once(f.ctx, "late", "v"))
		hold := f.Hold(writes)
		held := async(func() error { return f.once(f.ctx, "held", "v") })
		<-hold.Arrived()
		f.Inject(emulator.Fault{Hang: true})
		hung := async(func() error { return f.once(f.ctx, "hung", "v") })
		synctest.Wait()
		began := time.Now()
		f.Close()
		f.equal(time.Since(began), time.Duration(0))
		f.fails(codes.Unavailable, <-held)
		f.fails(codes.Unavailable, <-hung)
		f.fails(codes.Unavailable, f.once(f.ctx, "after", "v"))
	})
}
