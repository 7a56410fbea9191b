package bt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

// Read describes a scan.
type Read struct {
	// Ranges must be as [row.Merge] leaves them. With none, nothing is read.
	Ranges   []row.Range
	Filter   *pb.RowFilter
	Reversed bool
	ReadOptions
}

// ReadOptions say how a scan is carried out. They never change what it returns.
type ReadOptions struct {
	// Page is how many rows the caller expects to take. The scan asks for that many, and for more
	// only if the caller reads on. Zero asks for everything.
	Page int64
	// Keep makes qualifiers and values stay valid for good. Otherwise the next row overwrites them.
	Keep bool
	// Stall is how long to wait for each response before failing with DeadlineExceeded.
	Stall time.Duration
	// LongestStall lets each retry of a range wait twice as long, up to this. A scan that passes over
	// many rows is silent meanwhile, and would otherwise be cut off at the same place every time.
	LongestStall time.Duration
	// Retry resumes after a transient error, under the policy of [Retry].
	Retry bool
}

// Scanner returns the rows of a [Read] in order. It is not safe for concurrent use.
type Scanner struct {
	ctx   context.Context
	table *Table
	read  Read // its Ranges are what has yet to be requested or finished

	stream grpc.ClientStream
	cancel context.CancelFunc
	stall  *time.Timer
	asked  int   // how many of read.Ranges the stream was asked for
	got    int64 // rows from the stream
	last   string
	parser chunkParser
	buf    Raw

	failures int
	backoff  backoff.BackOff
	err      error
}

// Scan starts a read. The request is on its way when Scan returns, so scans that are opened
// together run side by side. The caller must close the scanner.
func (t *Table) Scan(ctx context.Context, read Read) *Scanner {
	s := &Scanner{ctx: t.Outgoing(ctx), table: t, read: read, parser: chunkParser{keep: read.Keep}}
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
		if err == nil {
			err = s.receive()
		}
		if err != nil {
			s.err = s.resume(err)
		}
	}
	return row.Row{}, s.err
}

// Buffered reports whether Next has something to work on without waiting for the network.
func (s *Scanner) Buffered() bool { return len(s.parser.rest) > 0 }

// Close ends the scan.
func (s *Scanner) Close() {
	if s.cancel != nil {
		s.cancel()
	}
	if s.stall != nil {
		s.stall.Stop()
	}
	s.stream, s.cancel, s.stall = nil, nil, nil
}

func (s *Scanner) deliver() (row.Row, error) {
	r := s.parser.row
	if s.last != "" && (r.Key == s.last || (r.Key < s.last) != s.read.Reversed) {
		s.err = fmt.Errorf("%w: rows out of order", errMalformed)
		return row.Row{}, s.err
	}
	s.last, s.failures = r.Key, 0
	s.got++
	return r, nil
}

func (s *Scanner) open() (err error) {
	if len(s.read.Ranges) == 0 {
		return io.EOF
	}
	req := &pb.ReadRowsRequest{
		TableName: s.table.Name, AppProfileId: s.table.Profile,
		Filter: s.read.Filter, Reversed: s.read.Reversed, RowsLimit: s.read.Page,
	}
	req.Rows, s.asked = rowSet(s.read.Ranges, s.read.Reversed)
	var ctx context.Context
	ctx, s.cancel = context.WithCancel(s.ctx)
	s.got, s.parser.rest, s.parser.inRow, s.parser.inCell = 0, nil, false, false
	if s.read.Stall > 0 {
		s.stall = time.AfterFunc(s.read.Stall, s.cancel)
		defer s.stall.Stop()
	}
	s.stream, err = OpenStream(ctx, s.table.conn, pb.Bigtable_ReadRows_FullMethodName, req, RawCodec)
	return err
}

func (s *Scanner) receive() error {
	if s.read.Keep || s.parser.inRow { // cells of an unfinished row still point into the buffer
		s.buf.Bytes = nil
	}
	if s.stall != nil {
		s.stall.Reset(s.read.Stall)
		defer s.stall.Stop()
	}
	if err := s.stream.RecvMsg(&s.buf); err != nil {
		if errors.Is(err, io.EOF) && s.parser.inRow {
			return fmt.Errorf("%w: the stream ends inside a row", errMalformed)
		}
		return err
	}
	s.parser.rest = s.buf.Bytes
	return nil
}

// resume is called when a stream has ended with err. It opens the next one, or returns the error
// that ends the scan.
func (s *Scanner) resume(err error) error {
	for ; err != nil; err = s.open() {
		s.Close()
		switch {
		case !errors.Is(err, io.EOF):
			if err = s.pause(err); err != nil {
				return err
			}
		case s.read.Page > 0 && s.got == s.read.Page:
			s.read.Page *= 2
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

// pause waits before another attempt, or returns the error if there is to be none.
func (s *Scanner) pause(err error) error {
	if status.Code(err) == codes.Canceled && s.ctx.Err() == nil && s.read.Stall > 0 {
		err = status.Errorf(codes.DeadlineExceeded, "no answer from %s in %v", s.table.Name, s.read.Stall)
		if !s.read.Ranges[0].IsPoint() {
			s.read.Stall = max(s.read.Stall, min(2*s.read.Stall, s.read.LongestStall))
		}
	}
	if s.failures++; !s.read.Retry || !Transient(err) || s.failures >= maxAttempts {
		return err
	}
	if s.failures == 1 {
		s.backoff = NewBackoff(firstPause, longestPause)
	}
	return Sleep(s.ctx, s.backoff.NextBackOff())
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
	found := row.Row{Key: key}
	read := Read{Ranges: []row.Range{row.Point(key)}, Filter: filter, ReadOptions: ReadOptions{Keep: true}}
	err := t.Each(ctx, read, func(r row.Row) error {
		found = r
		return nil
	})
	return found, err
}
