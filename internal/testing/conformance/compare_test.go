package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// requests sends n random requests, each at a millisecond of its own.
func (w *world) requests(n int) {
	g := w.g
	if g.oneIn(3) {
		w.slowSyncs.Store(!w.slowSyncs.Load())
	}
	if g.gc && g.oneIn(10) {
		pick(g, w.Server, w.target).Collect()
	}
	for range n {
		time.Sleep(time.Millisecond)
		switch proxy, kind := pick(g, w.proxies...), g.IntN(20); {
		case kind < 8:
			w.send(proxy, g.read())
		case kind < 9 && !g.gc:
			w.interruptedScan(proxy)
		case kind < 12:
			w.send(proxy, g.mutateRow(w.writableKey()))
		case kind < 14: // an entry that waits for a sync is applied later than the others
			w.bulk(proxy, g.mutateRows(w.writableKey, w.reach < tenants.RungHandover && w.cut == nil))
		case kind < 18:
			w.send(proxy, g.checkAndMutate(w.writableKey()))
		default:
			w.send(proxy, g.readModifyWrite(w.writableKey()))
		}
	}
}

// writableKey avoids keys that would rightly keep a gate shut.
func (w *world) writableKey() string {
	for {
		key := w.g.key()
		tenant, fits := w.tenants.Of(key)
		switch {
		case !fits && w.closed && !w.state.Finished():
		case fits && w.slotless(key) && w.state.Rung(tenant) < tenants.RungHandover:
		default:
			return key
		}
	}
}

func (w *world) slotless(key string) bool {
	_, err := w.layout.Locate(key)
	return err != nil
}

func (w *world) excluded(key string) bool {
	fields := strings.SplitN(key, "#", 3)
	return w.g.excludes && len(fields) == 3 && fields[1] == "tmp"
}

// send compares the answers to one request. The proxy goes first, as it may have to wait, and virtual
// time then stands still until the oracle has answered too.
func (w *world) send(proxy *table, req proto.Message) {
	got := proxy.do(req)
	if w.refusable(proxy, req, got) {
		return
	}
	w.compare(proxy, req, w.oracle.do(req), got)
	if write, ok := req.(interface{ GetRowKey() []byte }); ok {
		w.scrub(string(write.GetRowKey()))
	}
}

func (w *world) bulk(proxy *table, req *pb.MutateRowsRequest) {
	got, err := proxy.bulk(req)
	if err != nil {
		_, want := w.oracle.bulk(req)
		w.compare(proxy, req, answer{err: want}, answer{err: err})
		return
	}
	for i, entry := range req.Entries {
		one := &pb.MutateRowRequest{
			TableName: tableName, RowKey: entry.RowKey, Mutations: entry.Mutations, Idempotency: entry.Idempotency,
		}
		if !w.refusable(proxy, one, got[i]) {
			w.compare(proxy, one, answer{[]string{"answered"}, w.oracle.do(one).err}, got[i])
			w.scrub(string(entry.RowKey))
		}
	}
}

// interruptedScan breaks streams of one table or the other, which the proxy or the client resumes.
func (w *world) interruptedScan(proxy *table) {
	g := w.g
	req := &pb.ReadRowsRequest{Rows: &pb.RowSet{}, Reversed: g.oneIn(3), RowsLimit: pick[int64](g, 0, 0, 9)}
	for range 30 {
		req.Rows.RowKeys = append(req.Rows.RowKeys, []byte(g.key()))
	}
	if !g.oneIn(3) {
		start := pick(g, "", g.fields[0][0]+"#")
		req.Rows = &pb.RowSet{RowRanges: []*pb.RowRange{{
			StartKey: &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte(start)},
			EndKey:   &pb.RowRange_EndKeyOpen{EndKeyOpen: []byte(successor(start))},
		}}}
	}
	server, id := w.Server, testbed.Source
	if g.oneIn(2) {
		server, id = w.target, testbed.Target
	}
	defer server.Inject(emulator.Fault{
		Match: emulator.Match{Table: id, Caller: proxy.name}, AfterRows: 1 + g.IntN(6), Times: 1 + g.IntN(3),
	})()
	if got := proxy.scan(req); !w.refusable(proxy, req, got) {
		w.compare(proxy, req, w.oracle.scan(req), got)
	}
}

// audit reads every row through each proxy, in a way that any layout can serve.
func (w *world) audit() {
	req := &pb.ReadRowsRequest{Rows: &pb.RowSet{RowKeys: w.g.allKeys()}}
	if w.g.gc {
		req.Filter = uncollected
	}
	w.send(pick(w.g, w.proxies...), req)
}

func (w *world) allKeys() (keys []string) {
	w.Must(w.oracle.stock.ReadRows(w.Ctx, bigtable.InfiniteRange(""), func(r bigtable.Row) bool {
		keys = append(keys, r.Key())
		return true
	}))
	return keys
}

// refusable reports whether got is a refusal that the documentation allows. A refused write is kept
// from the oracle, so later reads show that it changed nothing.
func (w *world) refusable(proxy *table, req proto.Message, got answer) bool {
	refused := got.code() == codes.FailedPrecondition &&
		strings.HasPrefix(status.Convert(got.err).Message(), "btmigrate: ")
	if !refused || !w.mayRefuse(proxy, req, got) {
		return false
	}
	w.tally.Refused++
	return true
}

func (w *world) mayRefuse(proxy *table, req proto.Message, got answer) bool {
	// Until the handover the source can serve whatever the target cannot.
	committed := w.reach >= tenants.RungHandover || proxy == w.cut
	if read, ok := req.(*pb.ReadRowsRequest); ok {
		return committed && slices.ContainsFunc(bt.Ranges(read.Rows), w.unordered)
	}
	key := string(req.(interface{ GetRowKey() []byte }).GetRowKey())
	if _, fits := w.tenants.Of(key); !fits {
		return w.closed && key != ""
	}
	if check, ok := req.(*pb.CheckAndMutateRowRequest); ok && committed &&
		strings.Contains(got.err.Error(), "too close to Bigtable's limits") {
		depth, _ := eval.Shape(check.PredicateFilter)
		return depth >= maxFilterDepth-1 || proto.Size(check.PredicateFilter) > maxFilterBytes-1024
	}
	return w.slotless(key) && len(key) <= 4096
}

func (w *world) unordered(r row.Range) bool {
	_, err := w.layout.Cover(r)
	return !r.IsPoint() && errors.Is(err, layout.ErrUnordered)
}

func (w *world) compare(proxy *table, req proto.Message, want, got answer) {
	if write, ok := req.(interface{ GetRowKey() []byte }); ok && !w.full && w.excluded(string(write.GetRowKey())) {
		// Such a write builds on the source's row until stop-write, and is then dropped unchecked.
		if _, builds := req.(*pb.ReadModifyWriteRowRequest); builds || want.err != nil {
			return
		}
	}
	w.tally.Compared++
	if want.err != nil {
		w.tally.Errors++
	}
	if !want.equal(got) {
		w.fail("%s answers differently\nrequest: %T %.1500s\nthe oracle's error: "+
			"%.300v\nthe proxy's error:  %.300v\n(-oracle +proxy):\n%.3000s",
			proxy.name, req, padding.ReplaceAllString(fmt.Sprint(req), "..."),
			want.err, got.err, cmp.Diff(want.lines, got.lines))
	}
}

func (w *world) fail(format string, args ...any) {
	rungs := ""
	for _, mover := range w.movers() {
		rungs += fmt.Sprintf(" %q=%d", mover, w.state.Rung(mover))
	}
	w.T.Fatalf("%s\nrungs:%s; a proxy is cut off: %t\nreplay: "+
		"go test ./internal/testing/conformance -run 'SameAnswers/^%s$' -seed %d -requests %d",
		fmt.Sprintf(format, args...), rungs, w.cut != nil, w.scenario.name, w.seed, *pace)
}
