// Package shadow repeats a sample of the application's reads on both tables, off the request path,
// and records how the answers compare and how long each side took.
package shadow

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	queueSize = 1024
	// maxPending mismatches wait for the next poll each by itself. More are counted together with their like.
	maxPending = 4096
)

// Shadow is one proxy's shadow reader. It is safe for concurrent use.
type Shadow struct {
	cfg      *config.Config
	source   *bt.Table
	tenants  *tenants.Resolver
	reader   *reader.Reader
	comparer *compare.Comparer
	lease    *control.Member
	recorder *evidence.Recorder
	sampler  *Sampler
	queue    chan request
	stop     context.CancelFunc
	running  sync.WaitGroup
	stalls   stalls

	confirming sync.Mutex
	// comparingLarge holds a value while a read with a large reply is compared.
	comparingLarge chan struct{}

	mu      sync.Mutex
	pending []mismatch
}

// request is a read to repeat.
type request struct {
	bt.Read
	// tenant is the one that the whole read lies in, if single is set.
	tenant string
	single bool
}

// mismatch waits for a view of the log that is younger than itself. Until then it may be the work
// of a proxy that has already seen a rollback and writes without intents.
type mismatch struct {
	tenant, key string
	verdict     compare.Verdict
	standing    log.Standing // when the comparison began
	at          time.Time
	count       int64
}

// New returns a shadow reader that queues reads until it is started.
func New(m *protocol.Migration, lease *control.Member, recorder *evidence.Recorder) *Shadow {
	return &Shadow{
		cfg: &m.Config, source: m.Tables.Source, tenants: m.Mapper.Tenants, reader: m.Reader, comparer: m.Comparer,
		lease: lease, recorder: recorder, sampler: NewSampler(m.Config.Shadow.Sample, recorder),
		queue: make(chan request, queueSize), comparingLarge: make(chan struct{}, 1),
	}
}

// Start learns which tenants have had their first reads, and starts the workers. The caller must call Close.
func (s *Shadow) Start(ctx context.Context) {
	asking, cancel := context.WithTimeout(ctx, interval.MarkerTimeout(s.cfg.LiveTiming()))
	_ = s.recorder.TakeCensus(asking, s.lease.View().State) // without it, more reads are compared for a while
	cancel()
	ctx, s.stop = context.WithCancel(ctx)
	for range workers {
		s.running.Go(func() { s.work(ctx) })
	}
}

// Close drops the reads that are still queued, and waits for the workers.
func (s *Shadow) Close() {
	s.stop()
	s.running.Wait()
}

// Shadowed reports whether reads of a tenant at that rung are compared.
func Shadowed(r tenants.Rung) bool { return r >= tenants.RungVerify && r <= tenants.RungSwitchRead }

// Offer queues read if the sample picks it, and never waits. If single is set, the whole read lies
// in tenant. Its Page is the application's limit on rows.
func (s *Shadow) Offer(state *log.State, read bt.Read, tenant string, single bool) {
	if len(s.queue) == queueSize || !s.sampler.Pick(state, tenant, single) {
		return
	}
	if n := len(read.Ranges) - maxRows; n > 0 && read.Reversed {
		read.Ranges = read.Ranges[n:]
	} else if n > 0 {
		read.Ranges = read.Ranges[:maxRows]
	}
	read.Ranges = slices.Clone(read.Ranges)
	read.Filter = proto.CloneOf(read.Filter)
	select {
	case s.queue <- request{Read: read, tenant: tenant, single: single}:
	default:
	}
}

// Confirm records the mismatches that the log has since borne out. Call it once a poll.
func (s *Shadow) Confirm(ctx context.Context) {
	s.sampler.Poll()
	// An acknowledgement must not overtake the mismatches that another call has taken and not yet recorded.
	s.confirming.Lock()
	defer s.confirming.Unlock()
	view := s.lease.View()
	var due []mismatch
	s.mu.Lock()
	s.pending = slices.DeleteFunc(s.pending, func(p mismatch) bool {
		if view.Renewed.After(p.at) {
			due = append(due, p)
		}
		return view.Renewed.After(p.at)
	})
	s.mu.Unlock()
	for i, p := range due {
		if now := view.Of(p.tenant); !Shadowed(now.Rung) || now.ShadowSeq != p.standing.ShadowSeq {
			continue
		}
		s.recorder.For(view.State, p.tenant).Report(func(t *evidence.Tally) {
			switch {
			case !p.standing.Swept:
				t.Unswept += p.count
			case p.verdict == compare.Missing:
				t.Missing += p.count
			case p.verdict == compare.Extra:
				t.Extra += p.count
			default:
				t.Different += p.count
			}
		})
		if !p.standing.Swept {
			continue
		}
		s.count(metrics.ShadowCompared, p.count, view.LoggedAs(p.tenant))
		s.count(metrics.ShadowMismatched, p.count, view.LoggedAs(p.tenant),
			metrics.Tag{Key: metrics.TagKind, Value: p.verdict.String()})
		if i < 3 { // a few keys a poll are enough to inspect
			s.cfg.Logger.ErrorContext(ctx, "a shadow read found a mismatch",
				"tenant", p.tenant, "key", p.key, "kind", p.verdict.String())
		}
	}
}

func (s *Shadow) count(name string, n int64, tenant string, tags ...metrics.Tag) {
	s.cfg.Metrics.Count(name, n, append(tags,
		metrics.Tag{Key: metrics.TagMigration, Value: s.cfg.Name}, metrics.Tag{Key: metrics.TagTenant, Value: tenant})...)
}
