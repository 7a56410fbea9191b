package bt

import (
	"math"
	"sync/atomic"
	"time"
)

// stallWatch calls a function when one wait has lasted too long. A scan may wait for each row, so a wait
// only notes when it began, and the timer looks at that when it goes off.
type stallWatch struct {
	limit   time.Duration
	stalled func()
	created time.Time
	timer   *time.Timer
	armed   atomic.Bool
	began   atomic.Int64 // of the current wait, since created; notWaiting between two
}

const notWaiting = -1

// watchStall returns a watch whose first wait has begun.
func watchStall(limit time.Duration, stalled func()) *stallWatch {
	w := &stallWatch{limit: limit, stalled: stalled, created: time.Now()}
	w.timer = time.AfterFunc(math.MaxInt64, w.check) // not yet, as check needs the timer
	w.begin()
	return w
}

func (w *stallWatch) begin() {
	w.began.Store(int64(time.Since(w.created)))
	if !w.armed.Load() {
		w.arm(w.limit)
	}
}

func (w *stallWatch) end() { w.began.Store(notWaiting) }

func (w *stallWatch) stop() { w.timer.Stop() }

func (w *stallWatch) arm(d time.Duration) {
	w.armed.Store(true)
	w.timer.Reset(d)
}

// check disarms before it looks, so that it either sees a wait or that wait arms the timer again.
func (w *stallWatch) check() {
	w.armed.Store(false)
	began := w.began.Load()
	if began == notWaiting {
		return
	}
	if left := time.Duration(began) + w.limit - time.Since(w.created); left > 0 {
		w.arm(left)
		return
	}
	w.stalled()
}
