package bt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

// Read describes a scan.
type Read struct {
	// Ranges must be as [row.Merge] leaves them. With none, nothing is read.
	Ranges   []row.Range
	Filter   *pb.RowFilter
	Reversed bool
	// Heartbeats makes the scan also return a row with no cells whenever the service says how far it
	// has come: no row up to and including that key is left to return.
	Heartbeats bool
	// Stats, if set, asks for request statistics and gathers them.
	Stats *Stats
	ReadOptions
}

// ReadOptions say how a scan is carried out. They never change what it returns.
type ReadOptions struct {
	// Page is how many rows the caller expects to take. The scan asks for that many, and for more
	// only if the caller reads on. Zero asks for everything.
	Page int64
	// Keep makes qualifiers and values stay valid for good. Otherwise the next row overwrites them.
	Keep bool
	// Stall is how long to wait for each response, be it a heartbeat, before failing with DeadlineExceeded.
	Stall time.Duration
	// LongestStall lets each retry of a range wait twice as long, up to this. A scan that passes over
	// deleted rows may be silent meanwhile, and would otherwise be cut off at the same place every time.
	LongestStall time.Duration
	// Retry resumes after a transient error, under the policy of [Retry].
	Retry bool
	// LargestReply, if set, ends the scan with an error that is [TooLarge] before it takes in a longer message.
	LargestReply int
}

func (o *ReadOptions) callOptions() []grpc.CallOption {
	if o.LargestReply == 0 {
		return rawCall
	}
	return []grpc.CallOption{RawCodec, grpc.MaxCallRecvMsgSize(o.LargestReply)}
}

// Scanner returns the rows of a [Read] in order. It is not safe for concurrent use.
//
// Any number may be open at once: one that finds no stream to keep reads in pages. See [heldStreams].
type Scanner struct {
	ctx   context.Context
	table *Table
	read  Read // its Ranges are what has yet to be requested or finished
	// brief says that the reader takes its row at once, so that its stream is as short as a write's.
	brief bool

	// The current request is answered by a stream or by a page.
	link   *link
	stream grpc.ClientStream
	page   *page
	unhook func() bool // set for a held stream; true if that has yet to be given back
	cancel context.CancelFunc
	stall  *stallWatch
	asked  int   // how many of read.Ranges it names
	limit  int64 // its rows_limit
	got    int64 // rows that it has returned

	last     string // the key of the last row or heartbeat
	pageRows int64  // the most that a page asks for
	parser   chunkParser
	buf      Raw
	tally    *tally // nil unless the table has a meter

	failures int
	pauses   *retryPauses
	err      error
}

// Scan starts a read. The request is on its way when Scan returns, so scans that are opened
// together run side by side. The caller must close the scanner, or end ctx.
func (t *Table) Scan(ctx context.Context, read Read) *Scanner { return t.scan(ctx, read, false) }

func (t *Table) scan(ctx context.Context, read Read, brief bool) *Scanner {
	read.Filter = t.names.Filter(read.Filter)
	tally := newTally(t.meter, &read)
	s := &Scanner{
		ctx: metadata.NewOutgoingContext(ctx, t.scanMD), table: t, read: read, brief: brief, tally: tally,
		pageRows: firstPageRows, parser: chunkParser{names: t.names, onOrder: t.onOrder, stats: read.Stats},
	}
	if err := s.open(); err != nil {
		s.err = s.resume(err)
	}
	return s
}

// Next returns the next row, or io.EOF. The row's list of cells is valid until the next call.
func (s *Scanner) Next() (row.Row, error) {
	for s.err == nil {
		done, err := s.parser.next()
		if done {
			return s.deliver()
		}
		if err == nil && s.takeHeartbeat() && s.read.Heartbeats {
			return row.Row{Key: s.last}, nil
		}
		if err == nil {
			err = s.receive()
		}
		if err != nil {
			s.err = s.resume(err)
		}
	}
	return row.Row{}, s.table.names.Error(s.err)
}

// Buffered reports whether Next has something to work on without waiting for the network.
func (s *Scanner) Buffered() bool { return len(s.parser.rest) > 0 }

// Close ends the scan.
func (s *Scanner) Close() {
	if s.unhook != nil && s.unhook() {
		s.link.streams.unhold()
	}
	if s.cancel != nil {
		s.cancel()
	}
	if s.stall != nil {
		s.stall.stop()
	}
	if s.page != nil {
		<-s.page.done
	}
	if s.tally != nil {
		s.tally.endRequest()
	}
	s.stream = nil
	s.page = nil
	s.unhook = nil
	s.cancel = nil
	s.stall = nil
}

// isAhead reports whether the scan has yet to pass key.
func (s *Scanner) isAhead(key string) bool {
	return s.last == "" || key != s.last && (key < s.last) == s.read.Reversed
}

func (s *Scanner) deliver() (row.Row, error) {
	r := s.parser.row
	if !s.isAhead(r.Key) {
		s.err = fmt.Errorf("%w: rows out of order", errMalformed)
		return row.Row{}, s.err
	}
	s.last = r.Key
	s.failures = 0
	s.got++
	if s.tally != nil {
		s.tally.add(r)
	}
	return r, nil
}

// takeHeartbeat moves on to the last_scanned_row_key of the message that has just been parsed, and
// reports whether that is progress. A key outside the request says nothing of ranges yet to be asked for.
func (s *Scanner) takeHeartbeat() bool {
	key := string(s.parser.scanned)
	s.parser.scanned = nil
	if key == "" || s.parser.inRow || !s.isAhead(key) || !row.Covers(s.askedRanges(), key) {
		return false
	}
	s.last = key
	s.failures = 0
	return true
}

// open sends a request for what is left.
func (s *Scanner) open() (err error) {
	if len(s.read.Ranges) == 0 {
		return io.EOF
	}
	req := &pb.ReadRowsRequest{
		TableName: s.table.Name, AppProfileId: s.table.Profile,
		Filter: s.read.Filter, Reversed: s.read.Reversed, RowsLimit: s.read.Page,
	}
	if s.read.Stats != nil {
		req.RequestStatsView = pb.ReadRowsRequest_REQUEST_STATS_FULL
	}
	req.Rows, s.asked = rowSet(s.read.Ranges, s.read.Reversed)
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(s.ctx)
	s.got = 0
	s.limit = req.RowsLimit
	s.parser.rest = nil
	s.parser.scanned = nil
	s.parser.inRow = false
	s.parser.inCell = false
	if s.read.Stall > 0 {
		s.stall = watchStall(s.read.Stall, s.cancel)
		defer s.stall.end()
	}
	s.link = s.table.pool.pick()
	if !s.brief {
		if !s.link.streams.tryHold() {
			s.openPage(ctx, req)
			return nil
		}
		s.unhook = context.AfterFunc(ctx, s.link.streams.unhold)
	}
	s.stream, err = s.table.readRows(ctx, s.link, req, s.read.callOptions()...)
	return err
}

func (s *Scanner) openPage(ctx context.Context, req *pb.ReadRowsRequest) {
	if s.limit == 0 || s.limit > s.pageRows {
		s.limit = s.pageRows
	}
	req.RowsLimit = s.limit
	table, l, opts := s.table, s.link, s.read.callOptions()
	queue := l.streams.ranges
	if len(req.Rows.RowRanges) == 0 {
		queue = l.streams.points
	}
	open := func(ctx context.Context) (grpc.ClientStream, error) { return table.readRows(ctx, l, req, opts...) }
	s.page = fetchPage(ctx, l, queue, pageRequest{ranges: s.askedRanges(), open: open})
}

// askedRanges returns the ranges that the current request names.
func (s *Scanner) askedRanges() []row.Range {
	if s.read.Reversed {
		return s.read.Ranges[len(s.read.Ranges)-s.asked:]
	}
	return s.read.Ranges[:s.asked]
}

func (s *Scanner) receive() (err error) {
	if s.read.Keep || s.parser.inRow { // cells of an unfinished row still point into the buffer
		s.buf.Bytes = nil
	}
	if s.stall != nil {
		s.stall.begin()
		defer s.stall.end()
	}
	if s.page != nil {
		err = s.page.receive(&s.buf)
	} else {
		err = s.stream.RecvMsg(&s.buf)
	}
	if errors.Is(err, io.EOF) && s.parser.inRow {
		return fmt.Errorf("%w: the stream ends inside a row", errMalformed)
	}
	if err == nil {
		s.parser.rest = s.buf.Bytes
	}
	return err
}

// resume is called when a request has ended with err. It sends the next one, or returns the error
// that ends the scan.
func (s *Scanner) resume(err error) error {
	for ; err != nil; err = s.open() {
		s.fitPage()
		s.Close()
		switch {
		case errors.Is(err, errPageCut):
		case !errors.Is(err, io.EOF):
			if err := s.pause(err); err != nil {
				return err
			}
		case s.limit > 0 && s.got == s.limit:
			if s.limit == s.read.Page {
				s.read.Page *= 2
			}
		case s.read.Reversed:
			s.read.Ranges = s.read.Ranges[:len(s.read.Ranges)-s.asked]
		default:
			s.read.Ranges = s.read.Ranges[s.asked:]
		}
		if s.last != "" && len(s.read.Ranges) > 0 {
			s.read.Ranges = row.Clip(s.read.Ranges, row.After(s.last, s.read.Reversed))
		}
		if len(s.read.Ranges) == 0 {
			return io.EOF
		}
	}
	return nil
}

// fitPage makes the next page ask for what should fill most of it, so that few are cut short.
func (s *Scanner) fitPage() {
	if s.page == nil || s.got == 0 {
		return
	}
	<-s.page.done
	rowBytes := max(1, int64(s.page.size)/s.got)
	s.pageRows = max(1, pageBytes*3/4/rowBytes)
}

// pause waits before another attempt, or returns the error if there is to be none.
func (s *Scanner) pause(err error) error {
	if status.Code(err) == codes.Canceled && s.ctx.Err() == nil && s.read.Stall > 0 {
		err = status.Errorf(codes.DeadlineExceeded, "no answer from %s in %v", s.table.Name, s.read.Stall)
		s.link.doubt()
		if !s.read.Ranges[0].IsPoint() {
			s.read.Stall = max(s.read.Stall, min(2*s.read.Stall, s.read.LongestStall))
		}
	}
	s.failures++
	if !s.read.Retry || !Transient(err) || s.failures >= maxAttempts {
		return err
	}
	if s.failures == 1 {
		s.pauses = newRetryPauses()
	}
	s.pauses.lastErr = err
	return Sleep(s.ctx, s.pauses.NextBackOff())
}

// Each calls visit with every row of a read, and stops at the first error.
func (t *Table) Each(ctx context.Context, read Read, visit func(row.Row) error) error {
	return t.Scan(ctx, read).Each(visit)
}

// Each calls visit with every remaining row, stops at the first error, and closes the scanner.
func (s *Scanner) Each(visit func(row.Row) error) error {
	defer s.Close()
	for {
		r, err := s.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
	}
}

// Row reads one row, which has no cells if it does not exist. The caller may keep it.
func (t *Table) Row(ctx context.Context, key string, filter *pb.RowFilter) (row.Row, error) {
	return t.CountedRow(ctx, key, filter, nil)
}

// CountedRow is [Table.Row] that also adds the request's statistics to stats, unless that is nil.
func (t *Table) CountedRow(ctx context.Context, key string, filter *pb.RowFilter, stats *Stats) (row.Row, error) {
	found := row.Row{Key: key}
	read := Read{Ranges: []row.Range{row.Point(key)}, Filter: filter, Stats: stats, ReadOptions: ReadOptions{Keep: true}}
	err := t.scan(ctx, read, true).Each(func(r row.Row) error {
		found = r
		return nil
	})
	return found, err
}
