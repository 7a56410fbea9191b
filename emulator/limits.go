package emulator

import (
	"cmp"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The service's published limits.
const (
	maxKeyBytes         = 4 << 10
	maxQualifierBytes   = 16 << 10
	maxCellBytes        = 100 << 20
	maxMutationBytes    = 200 << 20
	maxRowBytes         = 256 << 20
	maxMessageBytes     = 256 << 20
	maxMutations        = 100_000
	maxFilterBytes      = 20_480
	maxFilterDepth      = 20
	maxReadRequestBytes = 512 << 10
	maxStreams          = 100 // on one connection
	minTokenBytes       = 8
	idempotencyWindow   = 15 * time.Minute
)

// Limits replaces limits of the service, so that a test can reach them with little data. A field
// that is not positive leaves the service's own.
type Limits struct {
	RowBytes  int // the size of a row: 256 MiB
	Mutations int // the mutations in a request, or in a conditional branch: 100,000
}

// SetLimits applies l to every table from now on.
func (s *Server) SetLimits(l Limits) {
	s.db.limits.row.Store(int64(max(l.RowBytes, 0)))
	s.db.limits.mutations.Store(int64(max(l.Mutations, 0)))
}

// limits holds the [Limits] in force.
type limits struct{ row, mutations atomic.Int64 }

func (l *limits) rowBytes() int { return cmp.Or(int(l.row.Load()), maxRowBytes) }

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func checkLimit(what string, n, limit int) error {
	if n > limit {
		return invalid("too many %s: %d, and the limit is %d", what, n, limit)
	}
	return nil
}

func checkKey(key []byte) error {
	if len(key) == 0 {
		return invalid("row keys must be non-empty")
	}
	return checkLimit("bytes in a row key", len(key), maxKeyBytes)
}

func (l *limits) checkMutationCount(n int) error {
	if n == 0 {
		return invalid("no mutations provided")
	}
	return checkLimit("mutations", n, cmp.Or(int(l.mutations.Load()), maxMutations))
}
