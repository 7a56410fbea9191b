package rollout

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
)

const (
	// probeTimeout is as long as a proxy waits for the target before it reads the source.
	probeTimeout = time.Second
	// sickAfter is how long every probe must have been bad.
	sickAfter = 1500 * time.Millisecond
)

// probe times one small read of each table a poll. Proxies time only a sample of reads, and a target
// that hangs stalls the very callers whose requests would show it, so their evidence can dry up just
// when it is needed.
type probe struct {
	cfg    config.Config
	tables *tables.Tables
	// wanted is set while any tenant is at switch-read.
	wanted atomic.Bool
	latest atomic.Pointer[verdict]

	// The rest belongs to run's goroutine.
	keys     []string      // spread over the target, so that one slow tablet condemns nobody
	usual    time.Duration // the target's latency while it is well, from where the guard runs
	badSince time.Time
	bad      int
}

func openProbe(ctx context.Context, cfg config.Config) (*probe, error) {
	t, err := tables.Open(ctx, cfg, tables.Serving)
	return &probe{cfg: cfg, tables: t}, err
}

func (p *probe) close() { _ = p.tables.Close() } // it only hangs up

// verdict returns what is wrong with the target as a whole, if anything.
func (p *probe) verdict() verdict {
	if v := p.latest.Load(); v != nil {
		return *v
	}
	return verdict{}
}

func (p *probe) run(ctx context.Context) {
	for n := 0; ; n++ {
		began, found := time.Now(), verdict{}
		if p.wanted.Load() {
			found = p.once(ctx, p.key(ctx, n))
		}
		switch {
		case found.cause == "":
			p.bad = 0
		case p.bad == 0:
			p.bad = 1
			p.badSince = began
		default:
			p.bad++
		}
		if p.bad < 2 || time.Since(p.badSince) < sickAfter {
			found = verdict{}
		}
		p.latest.Store(&found)
		if bt.Sleep(ctx, p.cfg.LiveTiming().Poll-time.Since(began)) != nil {
			return
		}
	}
}

// key returns a key just past one of the target's split points. No row needs to be there.
func (p *probe) key(ctx context.Context, n int) string {
	if p.keys == nil {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		samples, err := p.tables.Target.Samples(ctx)
		if err != nil {
			return "\x00"
		}
		p.keys = []string{"\x00"}
		for _, s := range samples {
			if s.Key != "" && len(s.Key) < bt.MaxKey {
				p.keys = append(p.keys, s.Key+"\x00")
			}
		}
	}
	const stride = 7919 // a prime: neighbouring tablets may share a node
	return p.keys[n%len(p.keys)*stride%len(p.keys)]
}

func (p *probe) once(ctx context.Context, key string) verdict {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	read := func(t *bt.Table) (time.Duration, error) {
		began := time.Now()
		_, err := t.Row(ctx, key, bt.KeysOnly)
		return time.Since(began), err
	}
	var source time.Duration
	var sourceErr error
	var both sync.WaitGroup
	both.Go(func() { source, sourceErr = read(p.tables.Source) })
	target, err := read(p.tables.Target)
	both.Wait()

	bounds := p.cfg.Guard
	switch norm := max(source, p.usual, time.Millisecond); {
	case sourceErr != nil || errors.Is(ctx.Err(), context.Canceled):
		// The guard's own network is at fault, or the source is no better place to go.
	case bt.Transient(err) && bounds.MaxErrorRate < 1:
		const failing = "the target has failed every read of the guard's for %v: %v"
		return verdict{Errors, fmt.Sprintf(failing, sickAfter, err)}
	case err != nil: // such as a permission that only the guard lacks
	case p.usual == 0:
		p.usual = max(target, 1)
	case target >= evidence.Noticeable && float64(target) > burstLatencyFactor*bounds.MaxLatencyRatio*float64(norm):
		const slow = "the guard's reads of the target have been slow for %v: %v against %v, and at most %gx is allowed"
		return verdict{Latency, fmt.Sprintf(slow,
			sickAfter, target.Round(time.Millisecond), norm.Round(10*time.Microsecond), bounds.MaxLatencyRatio)}
	default:
		p.usual = min(p.usual, max(target, 1))
	}
	return verdict{}
}
