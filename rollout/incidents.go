package rollout

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/metrics"
)

// Alert is news that whoever is on call should look at now. Its texts may hold any bytes.
type Alert struct {
	// Key names the problem, and is the same in every process that meets it, so that alerts with one key can be
	// folded into one incident. Each rollback is a problem of its own.
	Key     string
	Summary string
	Details map[string]string
}

// deliveryTimeout bounds one call of Alert or Resolve.
const deliveryTimeout = time.Minute

// problem is something to tell people about.
type problem struct {
	// topic tells it from the migration's other problems.
	topic   string
	summary string
	details map[string]string
	// over, if set, reports whether the log shows that it has ended.
	over func(*log.State) bool
	// told is set while its alert has been delivered, or is on its way.
	told bool
}

// incidents raises alerts and resolves them, without holding up its caller. It is safe for concurrent use.
type incidents struct {
	cfg     config.Config
	alert   func(context.Context, Alert) error
	resolve func(ctx context.Context, key string) error

	mu         sync.Mutex
	open       map[string]problem       // by topic
	latest     map[string]chan struct{} // by topic: closed once its last delivery has ended
	delivering sync.WaitGroup
}

func newIncidents(cfg config.Config, opts GuardOptions) *incidents {
	return &incidents{
		cfg: cfg, alert: opts.Alert, resolve: opts.Resolve,
		open: map[string]problem{}, latest: map[string]chan struct{}{},
	}
}

// key has the control table in it, so that migrations of one name in two environments stay apart.
func (in *incidents) key(topic string) string {
	return fmt.Sprintf("btmigrate/%s/%08x/%s", in.cfg.Name, uint32(xxhash.Sum64String(in.cfg.Control.Name())), topic)
}

// raise alerts, unless this process has done so and the problem is still open.
func (in *incidents) raise(ctx context.Context, p problem) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.open[p.topic].told {
		return
	}
	p.told = true
	in.open[p.topic] = p
	title := fmt.Sprintf("btmigrate %s: needs attention", in.cfg.Name)
	in.cfg.Metrics.Event(title, p.summary, metrics.Tag{Key: metrics.TagMigration, Value: in.cfg.Name})
	if in.alert == nil {
		return
	}
	summary := fmt.Sprintf("btmigrate %s: %s", in.cfg.Name, p.summary)
	news := Alert{Key: in.key(p.topic), Summary: summary, Details: p.details}
	in.deliver(ctx, p.topic, func(ctx context.Context) error {
		err := in.alert(ctx, news)
		if err != nil {
			in.untold(p.topic)
		}
		return err
	})
}

// untold lets the problem be raised again.
func (in *incidents) untold(topic string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if p, open := in.open[topic]; open {
		p.told = false
		in.open[topic] = p
	}
}

// adopt takes on a problem that another process may have raised, so as to resolve it.
func (in *incidents) adopt(p problem) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, open := in.open[p.topic]; !open {
		in.open[p.topic] = p
	}
}

// end resolves a problem, if it is open.
func (in *incidents) end(ctx context.Context, topic string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if _, open := in.open[topic]; open {
		in.close(ctx, topic)
	}
}

// review resolves the problems that state shows to be over.
func (in *incidents) review(ctx context.Context, state *log.State) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for topic, p := range in.open {
		if p.over != nil && p.over(state) {
			in.close(ctx, topic)
		}
	}
}

func (in *incidents) close(ctx context.Context, topic string) {
	delete(in.open, topic)
	if in.resolve != nil {
		in.deliver(ctx, topic, func(ctx context.Context) error { return in.resolve(ctx, in.key(topic)) })
	}
}

// deliver calls send even if ctx has ended, and after the topic's earlier deliveries, so that a resolution never
// overtakes its alert. A failure is only logged.
func (in *incidents) deliver(ctx context.Context, topic string, send func(context.Context) error) {
	earlier := in.latest[topic]
	done := make(chan struct{})
	in.latest[topic] = done
	in.delivering.Go(func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deliveryTimeout)
		defer cancel()
		if err := send(ctx); err != nil {
			in.cfg.Logger.ErrorContext(ctx, "an alert was not delivered", "about", topic, "error", err)
		}
	})
}
