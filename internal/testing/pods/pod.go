package pods

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/shadow"
	"github.com/btmigrate/btmigrate/tenants"
)

var errUnservable = errors.New("a range that the layout cannot serve")

// pod is one light proxy.
type pod struct {
	fleet    *Fleet
	member   *control.Member
	recorder *evidence.Recorder
	observer *observe.Observer
	sampler  *shadow.Sampler
	random   *rand.Rand
	stop     context.CancelFunc
	done     chan struct{}
}

// join starts a pod, or fails the test and returns nil.
func (f *Fleet) join() *pod {
	cfg, id := f.control.Config(), control.NewMemberID()
	p := &pod{fleet: f, recorder: evidence.NewRecorder(f.control, id), random: f.random(), done: make(chan struct{})}
	p.observer = observe.New(&cfg, nil, p.recorder)
	p.sampler = shadow.NewSampler(cfg.Shadow.Sample, p.recorder)
	joined := make(chan struct{})
	beforeAck := func(ctx context.Context) error {
		select {
		case <-joined:
			return p.recorder.FlushBeforeAck(ctx, p.member.View())
		default:
			return nil
		}
	}
	var err error
	hooks := control.Hooks{BeforeAck: beforeAck, Unreported: p.recorder.Unreported}
	p.member, err = f.control.Join(f.bed.Ctx, id, tenants.Proxy, hooks)
	if err != nil {
		f.bed.T.Errorf("a pod could not join: %v", err)
		return nil
	}
	close(joined)
	_ = p.recorder.TakeCensus(f.bed.Ctx, p.member.View().State) // a proxy does without, too
	ctx, stop := context.WithCancel(f.bed.Ctx)
	p.stop = stop
	go p.run(ctx)
	return p
}

// run serves each poll's requests at its start, so that their evidence waits as long as any can.
func (p *pod) run(ctx context.Context) {
	defer close(p.done)
	cfg, due := p.fleet.control.Config(), p.random.Float64()
	for last := time.Now(); ; {
		due += *p.fleet.rate.Load() * time.Since(last).Seconds()
		last = time.Now()
		state, fault := p.member.View().State, *p.fleet.fault.Load()
		for ; due >= 1; due-- {
			tenant := p.fleet.tenants[p.random.IntN(len(p.fleet.tenants))]
			p.serve(state, tenant, fault(tenant))
		}
		if bt.Sleep(ctx, cfg.LiveTiming().Poll) != nil {
			return
		}
		p.sampler.Poll()
		_ = p.flush(ctx) // the next tries again
	}
}

func (p *pod) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, interval.PublishTimeout(p.fleet.control.Config().LiveTiming()))
	defer cancel()
	return p.recorder.Flush(ctx, p.member.View())
}

// serve tells the observer and the sampler of a read, as a proxy does.
func (p *pod) serve(state *log.State, tenant string, fault Fault) {
	p.fleet.requests.Add(1)
	who, rung := observe.Owner{Tenant: tenant, Single: true}, state.Rung(tenant)
	p.observer.Served(state, who, observe.Read, rung, observe.Target)
	if fault.Fail && rung >= tenants.RungSwitchRead {
		p.observer.TargetFailed(state, who, observe.Read)
	}
	switch {
	case !shadow.Shadowed(rung):
	case fault.Unservable:
		p.observer.Unservable(state, who, errUnservable)
	case p.sampler.Pick(state, tenant, true):
		p.compare(p.recorder.For(state, tenant), fault)
	}
}

func (p *pod) compare(counter *evidence.Counter, fault Fault) {
	p.fleet.shadowed.Add(1)
	counter.Record(func(t *evidence.Tally) {
		t.Source.Observe(p.latency())
		t.Target.Observe(p.latency() + fault.Slow)
	})
	if !fault.Mismatch {
		counter.Record(func(t *evidence.Tally) { t.Matched++ })
		return
	}
	p.fleet.mismatches.Add(1)
	counter.Report(func(t *evidence.Tally) { t.Different++ })
}

// latency is about 4 ms, with a tail.
func (p *pod) latency() time.Duration {
	return 3*time.Millisecond + time.Duration(p.random.ExpFloat64()*float64(time.Millisecond))
}

func (p *pod) leave() {
	if p == nil {
		return
	}
	p.stop()
	<-p.done
	p.recorder.End()
	ctx, cancel := context.WithTimeout(p.fleet.bed.Ctx, interval.LeavingEnd)
	defer cancel()
	// A fault may be in place. The pod then stays registered, as a proxy would.
	_ = p.flush(ctx)
	_ = p.member.Leave(ctx)
}

func (p *pod) die() {
	if p == nil {
		return
	}
	p.stop()
	p.member.Stop()
	<-p.done
}
