package serve

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
)

// A bulk write reports every error per entry: after an error of the stream, clients send all the entries again, those
// that were applied included.

// WriteBulk serves a bulk write on the caller's goroutine, for a caller that has no use for early results.
func WriteBulk(ctx context.Context, to Writer, req *pb.MutateRowsRequest) (Replies, error) {
	b, err := NewBulk(req)
	if err != nil {
		return nil, err
	}
	b.write(ctx, to)
	return b, nil
}

// Bulk is a bulk write, and the stream of its entries' results.
type Bulk struct {
	writes  []writer.Request
	profile string
	// cutOff, if set, is when the writes stop for a caller whose retries would end in its own deadline.
	cutOff time.Time

	mu      sync.Mutex
	changed sync.Cond
	entries []pb.MutateRowsResponse_Entry // by index; one has a status once it has ended
	unsent  []*pb.MutateRowsResponse_Entry
	done    bool
}

// NewBulk checks a request.
func NewBulk(req *pb.MutateRowsRequest) (*Bulk, error) {
	n := len(req.Entries)
	b := &Bulk{
		writes: make([]writer.Request, n), profile: req.AppProfileId, entries: make([]pb.MutateRowsResponse_Entry, n),
	}
	b.changed.L = &b.mu
	mutations := 0
	for i, entry := range req.Entries {
		b.writes[i].Write = plainWrite(entry.GetRowKey(), entry.GetMutations(), entry.GetIdempotency())
		b.writes[i].Index = i
		b.writes[i].Ended = b
		mutations += len(entry.GetMutations())
	}
	if n == 0 || mutations > bt.MaxMutations {
		return nil, status.Errorf(codes.InvalidArgument,
			"btmigrate: a bulk write needs an entry and at most %d mutations; this one has %d entries and %d mutations",
			bt.MaxMutations, n, mutations)
	}
	return b, nil
}

// Run makes the writes, while another goroutine receives their results. It stops a little before ctx's deadline, so
// that the caller hears of every entry. But writes that are all pending get all their time, as on a plain table.
func (b *Bulk) Run(ctx context.Context, to Writer, pending func([]writer.Request) bool) {
	if deadline, bounded := ctx.Deadline(); bounded && !pending(b.writes) {
		stop := deadline.Add(-interval.BulkReply(time.Until(deadline)))
		if isGoClient(ctx) {
			b.cutOff = stop
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, stop)
		defer cancel()
	}
	b.write(ctx, to)
}

// isGoClient reports whether the caller is Google's client for Go. Its deadline is that of all its attempts, and if
// that passes while it retries one entry, it forgets the results of the others.
func isGoClient(ctx context.Context) bool {
	// On a connection that it was given, the client does not name itself. But it sets this header, unlike a bare stub.
	const header = "google-cloud-resource-prefix"
	if outgoing, inProcess := metadata.FromOutgoingContext(ctx); inProcess {
		return len(outgoing.Get(header)) > 0
	}
	inGo := func(agent string) bool { return strings.Contains(agent, "grpc-go/") }
	return len(metadata.ValueFromIncomingContext(ctx, header)) > 0 &&
		slices.ContainsFunc(metadata.ValueFromIncomingContext(ctx, "user-agent"), inGo)
}

func (b *Bulk) write(ctx context.Context, to Writer) {
	to(ctx, b.writes, b.profile)
	for i := range b.writes {
		b.End(i, b.writes[i].Result.Err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.done = true
	b.changed.Signal()
}

var succeeded = &spb.Status{}

// End implements [writer.Listener]. Only an entry's first result counts.
func (b *Bulk) End(index int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	entry := &b.entries[index]
	if entry.Status != nil {
		return
	}
	entry.Index = int64(index)
	entry.Status = b.statusOf(err)
	b.unsent = append(b.unsent, entry)
	b.changed.Signal()
}

func (b *Bulk) statusOf(err error) *spb.Status {
	if err == nil {
		return succeeded
	}
	s := status.Convert(bt.Status(err)).Proto()
	if !b.cutOff.IsZero() && !time.Now().Before(b.cutOff) && (bt.Transient(err) || !bt.Definite(err)) {
		// Cancelled leaves the outcome as open as the error did, and is not retried.
		return &spb.Status{Code: int32(codes.Canceled), Message: "btmigrate: the bulk write ran out of time: " + s.Message}
	}
	return s
}

// RecvMsg returns the results that have come since it last did, and waits if there are none. The stream ends when the
// request is no longer in use.
func (b *Bulk) RecvMsg(msg any) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.unsent) == 0 && !b.done {
		b.changed.Wait()
	}
	if len(b.unsent) == 0 {
		return io.EOF
	}
	n := min(len(b.unsent), bt.ResultsInAMessage)
	msg.(*pb.MutateRowsResponse).Entries = b.unsent[:n:n]
	b.unsent = b.unsent[n:]
	return nil
}
