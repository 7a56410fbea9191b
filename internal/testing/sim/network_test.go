package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// link is a process's connection to one table. Unlike the emulator's own faults, it lets a request
// and its reply each take their own time, whatever has become of the caller.
type link struct {
	p      *process
	table  string
	server grpc.ClientConnInterface
}

func (l *link) Invoke(ctx context.Context, method string, req, reply any, _ ...grpc.CallOption) error {
	c := &call{link: l, ctx: ctx, method: method}
	if err := c.SendMsg(req); err != nil {
		return err
	}
	return c.RecvMsg(reply)
}

func (l *link) NewStream(
	ctx context.Context, _ *grpc.StreamDesc, method string, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return &call{link: l, ctx: ctx, method: method}, nil
}

// fate is what the network does with one call. Times count from when it was sent.
type fate struct {
	name           string // empty if nothing goes wrong
	lands, answers time.Duration
	// lost means that the request never lands. err, if set, takes the place of the reply.
	lost    bool
	err     error
	partial emulator.Fault
}

// call is one RPC, as its caller sees it.
type call struct {
	*link
	ctx      context.Context
	method   string
	request  []byte
	sent     time.Duration
	fate     fate
	answered chan struct{}

	// What the server said.
	replies [][]byte
	end     error
	// received, if set, runs when the caller has had all of a good answer.
	received func()
}

var errKilled = status.Error(codes.Canceled, "the process was killed")

func (c *call) Header() (metadata.MD, error) { return nil, nil }
func (c *call) Trailer() metadata.MD         { return nil }
func (c *call) CloseSend() error             { return nil }
func (c *call) Context() context.Context     { return c.ctx }

// interrupted returns why the caller is no longer there, if it is not.
func (c *call) interrupted() error {
	if c.p.alive.Err() != nil {
		return errKilled
	}
	return status.FromContextError(c.ctx.Err()).Err()
}

func (c *call) SendMsg(req any) error {
	p, w := c.p, c.p.w
	p.thaw()
	if p.callsLeft.Add(-1) == 0 {
		w.count("faults: command killed", 1)
		w.storm.bury(p)
	}
	if p.earlier && w.log.Load().Protocol >= log.Protocol3 { // it could not read the log, and has been silent too long
		w.storm.bury(p)
	}
	if err := c.interrupted(); err != nil {
		return err
	}
	wire, err := bt.Codec{}.Marshal(req)
	if err != nil {
		return err
	}
	c.request, c.sent, c.answered = wire.Materialize(), w.now(), make(chan struct{})
	wire.Free()
	if p.earlier {
		c.request = c.asEarlierRelease()
	}
	c.fate = w.fateOf(c)
	c.travel()
	return nil
}

// dice returns the same for the same call in each run, as far as a process makes its calls to one
// table in the same order.
func (c *call) dice() dice {
	kind := c.table + c.method
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	c.p.calls[kind]++
	return roll(c.p.w.seed, c.p.name+kind, c.p.calls[kind])
}

// idlePoll reports whether a command has listed the members several times since it last wrote to the log.
func (c *call) idlePoll() bool {
	c.p.mu.Lock()
	defer c.p.mu.Unlock()
	switch reads := path.Base(c.method) == "ReadRows"; {
	case reads && bytes.Contains(c.request, []byte("member/")):
		c.p.listings++
		return c.p.listings > 3
	case !reads && bytes.Contains(c.request, []byte("log/")):
		c.p.listings = 0
	}
	return false
}

// travel sends the call on its way. An injected error does not wait for the request to land.
func (c *call) travel() {
	w, f := c.p.w, &c.fate
	if f.err != nil {
		time.AfterFunc(f.answers, c.answer)
	}
	if f.lost {
		w.note(c.p.name, "%s %s: %s", path.Base(c.method), c.table, f.name)
		return
	}
	w.calls.Add(1)
	time.AfterFunc(f.lands, func() { w.landing <- c })
}

// landed sends the server's answer back.
func (c *call) landed() {
	if f := &c.fate; f.err == nil {
		time.AfterFunc(f.answers-f.lands, c.answer)
	}
	c.p.w.calls.Done()
}

func (c *call) answer() { close(c.answered) }

// exchange applies the call to the emulator, and keeps the replies.
func (c *call) exchange() {
	md, _ := metadata.FromOutgoingContext(c.ctx)
	stream, err := bt.OpenStream(metadata.NewOutgoingContext(context.Background(), md),
		c.server, c.method, &bt.Raw{Bytes: c.request}, bt.RawCodec)
	for err == nil {
		var reply bt.Raw
		err = stream.RecvMsg(&reply)
		if err == nil {
			c.replies = append(c.replies, reply.Bytes)
		}
	}
	c.end = err
}

func (c *call) RecvMsg(msg any) error {
	select {
	case <-c.answered:
	case <-c.ctx.Done():
	case <-c.p.alive.Done():
	}
	// A process that wakes may find its answer waiting, long after the deadline.
	frozen := time.Duration(c.p.frozenUntil.Load()) > c.sent
	c.p.thaw()
	if err := c.interrupted(); err != nil && (!frozen || errors.Is(err, errKilled) || !closed(c.answered)) {
		return err
	}
	if c.fate.err != nil {
		return c.fate.err
	}
	unary := !slices.Contains(streams, path.Base(c.method))
	if c.received != nil && errors.Is(c.end, io.EOF) && (unary || len(c.replies) == 0) {
		c.received()
	}
	if len(c.replies) == 0 {
		return c.end
	}
	reply := c.replies[0]
	c.replies = c.replies[1:]
	return bt.Codec{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(reply)}, msg)
}

var streams = []string{"ReadRows", "MutateRows", "SampleRowKeys"}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
