package bt

import (
	"reflect"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
)

// How scanners may use the 100 streams of a connection. The other 20 are always left for writes and
// for [Table.Row].
//
// A merge of many scanners keeps each open while it waits for the others, so scanners that queued
// for streams and then kept them would deadlock. Here a scanner keeps a stream only if one is free
// at once. Otherwise it reads a page at a time, and a page's stream ends without its reader's help.
// So whoever queues, queues behind streams that are sure to end.
const (
	heldStreams  = 40 // stay open for as long as their readers like
	rangeStreams = 20 // fetch pages of ranges
	pointStreams = 20 // fetch pages of single rows, which must not wait behind ranges
)

// streams is the account of one connection's streams.
type streams struct {
	held           atomic.Int32
	ranges, points chan struct{} // each holds a value for each stream in use

	conn  grpc.ClientConnInterface // its key in accounts, or nil
	users int                      // guarded by accounts
}

func newStreams() *streams {
	return &streams{ranges: make(chan struct{}, rangeStreams), points: make(chan struct{}, pointStreams)}
}

// tryHold takes one of the held streams if one is free.
func (s *streams) tryHold() bool {
	if s.held.Add(1) <= heldStreams {
		return true
	}
	s.held.Add(-1)
	return false
}

func (s *streams) unhold() { s.held.Add(-1) }

// accounts holds the account of each connection in use. A configuration may supply the same
// connection for several tables or proxies, and the limit is the connection's.
var accounts = struct {
	sync.Mutex
	of map[grpc.ClientConnInterface]*streams
}{of: map[grpc.ClientConnInterface]*streams{}}

// shareStreams returns the account of conn, which the caller must release.
func shareStreams(conn grpc.ClientConnInterface) *streams {
	if conn == nil || !reflect.ValueOf(conn).Comparable() {
		return newStreams()
	}
	accounts.Lock()
	defer accounts.Unlock()
	s := accounts.of[conn]
	if s == nil {
		s = newStreams()
		s.conn = conn
		accounts.of[conn] = s
	}
	s.users++
	return s
}

// release reports whether the caller was the connection's last user.
func (s *streams) release() bool {
	if s.conn == nil {
		return true
	}
	accounts.Lock()
	defer accounts.Unlock()
	s.users--
	if s.users > 0 {
		return false
	}
	delete(accounts.of, s.conn)
	return true
}
