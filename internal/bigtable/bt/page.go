package bt

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

const (
	// A page is cut short once it holds pageBytes and a whole row.
	pageBytes = 256 << 10
	// firstPageRows is how many rows a scanner asks for before it knows their size.
	firstPageRows = 128
)

// errPageCut ends a page that gave up its stream before the request was answered in full.
var errPageCut = errors.New("the page was cut short")

// page is the start of the answer to one ReadRows request. A goroutine reads it into memory, so its
// stream is given back whether or not anybody takes the rows.
type page struct {
	done     chan struct{} // closed when the goroutine has ended, which then leaves the rest alone
	messages [][]byte
	size     int
	err      error // what follows the messages
}

// pageRequest is what a page is the answer to.
type pageRequest struct {
	ranges []row.Range
	open   func(context.Context) (grpc.ClientStream, error)
}

// fetchPage starts to read a page, once the link's queue has room. It ends with ctx at the latest.
func fetchPage(ctx context.Context, l *link, queue chan struct{}, req pageRequest) *page {
	p := &page{done: make(chan struct{})}
	l.calls.Add(1) // so that a queue makes the pool grow
	go func() {
		defer close(p.done)
		select {
		case queue <- struct{}{}:
			l.calls.Add(-1)
			p.err = p.fill(ctx, req)
			<-queue
		case <-ctx.Done():
			l.calls.Add(-1)
			p.err = status.FromContextError(ctx.Err()).Err()
		}
	}()
	return p
}

// fill cuts a page short only where the next request will start further on.
func (p *page) fill(ctx context.Context, req pageRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := req.open(ctx)
	if err != nil {
		return err
	}
	var seen progress
	for {
		var msg Raw
		if err := stream.RecvMsg(&msg); err != nil {
			return err
		}
		p.messages = append(p.messages, msg.Bytes)
		p.size += len(msg.Bytes)
		scanned := seen.add(msg.Bytes)
		if seen.wholeRow && p.size >= pageBytes {
			return errPageCut
		}
		// A scan that only sends heartbeats could keep its stream for minutes.
		if scanned != "" && (seen.wholeRow || !seen.chunk) && row.Covers(req.ranges, scanned) {
			return errPageCut
		}
	}
}

// progress is what the messages of a page have held so far.
type progress struct{ chunk, wholeRow bool }

// add looks through a ReadRowsResponse, and returns its last_scanned_row_key. What is malformed is
// left for the parser to report.
func (p *progress) add(msg []byte) (scanned string) {
	var f field
	var err error
	for len(msg) > 0 {
		msg, err = f.next(msg)
		switch {
		case err != nil:
			return ""
		case f.num == lastScannedField:
			scanned = string(f.bytes)
		case f.num == chunksField && !p.wholeRow:
			var c chunk
			p.chunk = true
			p.wholeRow = c.parse(f.bytes) == nil && c.commit
		}
	}
	return scanned
}

// receive waits for the page, and hands out its messages as a stream would.
func (p *page) receive(msg *Raw) error {
	<-p.done
	if len(p.messages) == 0 {
		return p.err
	}
	msg.Bytes = p.messages[0]
	p.messages[0] = nil
	p.messages = p.messages[1:]
	return nil
}
