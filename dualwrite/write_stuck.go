package dualwrite

import (
	"context"
	"sync"
	"time"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/mirror"
)

// writeStuck answers writes to a target row that has an intent which no sync can clear, for the reason
// in cause. It takes one source row at a time, so that the one at fault fails no other.
func (e *engine) writeStuck(ctx context.Context, writes []*mirror.HomeWrite, cause error) error {
	cause = annotate(cause, "the row cannot be moved to the target until it is deleted or replaced")
	// A member of the first protocol takes no row for at home while its target row has any intent.
	if e.Member.View().Protocol < 2 {
		return annotate(cause, "run `migratectl init` once every proxy has been upgraded")
	}
	for _, same := range mirror.ByKey(writes) {
		try := func() (mirror.Attempt, error) {
			return e.inFlight(ctx, same, func(ctx context.Context, flight control.Flight) mirror.Attempt {
				if flight.CloseSeq != 0 { // no intent is left
					return e.WriteHome(ctx, same, flight.Finished())
				}
				return e.WriteStuck(ctx, same, cause)
			})
		}
		if err := e.persist(ctx, try, func() error { return nil }); err != nil {
			for _, w := range same {
				w.Result = bt.Result{Err: err}
			}
		}
	}
	return nil
}

// stuckRows remembers target rows that could not be settled, so that each write to a neighbour of the
// row at fault does not read that row again. Writing to any row as if it were stuck is correct.
type stuckRows struct {
	mu     sync.Mutex
	causes map[string]error
	since  time.Time
}

const (
	maxStuckRows = 1024
	stuckMemory  = time.Minute
)

func (s *stuckRows) add(row string, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.causes) == 0 || len(s.causes) == maxStuckRows {
		s.causes = map[string]error{}
		s.since = time.Now()
	}
	s.causes[row] = cause
}

func (s *stuckRows) cause(row string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.since) > stuckMemory {
		s.causes = nil
	}
	return s.causes[row]
}
