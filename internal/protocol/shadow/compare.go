package shadow

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/compare"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/metrics"
)

// Only the start of a long read is compared.
const (
	maxRows  = reader.LookupBatch
	maxBytes = 4 << 20
)

// largeReply is the size of a reply past which reads are compared one at a time. A row comes whole, and a
// comparison holds it twice.
const largeReply = 2 * maxBytes

// attempts keeps one passing error from counting against a tenant for good.
const attempts = 3

// answer is the start of what one side returns.
type answer struct {
	entries []reader.Entry
	cut     bool // there may be more
	took    time.Duration
}

func (s *Shadow) take(
	ctx context.Context, limit int64, open func(context.Context) (reader.Rows, error),
) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.cfg.LiveTiming().WriteTimeout)
	defer cancel()
	began, size := time.Now(), 0
	rows, err := open(ctx)
	if err != nil {
		return a, err
	}
	err = reader.Each(rows, func(e *reader.Entry) error {
		a.entries = append(a.entries, *e)
		size += e.Size()
		a.cut = int64(len(a.entries)) == limit || size > maxBytes
		if a.cut { // no row follows that could overwrite this one, which may be huge
			return bt.ErrStop
		}
		a.entries[len(a.entries)-1].Row = e.Clone()
		return nil
	})
	a.took = time.Since(began)
	if errors.Is(err, bt.ErrStop) {
		err = nil
	}
	return a, err
}

func (s *Shadow) compare(ctx context.Context, req request) {
	req.LargestReply = largeReply
	if tooLarge := s.tryCompare(ctx, req); !tooLarge {
		return
	}
	select {
	case s.comparingLarge <- struct{}{}:
		req.LargestReply = 0
		s.tryCompare(ctx, req)
		<-s.comparingLarge
	case <-ctx.Done():
	}
}

// tryCompare records how the two sides' answers compare, unless one has a reply that is longer than req allows.
func (s *Shadow) tryCompare(ctx context.Context, req request) (tooLarge bool) {
	state := s.lease.View().State
	if req.single && !Shadowed(state.Rung(req.tenant)) {
		return false
	}
	if req.Page <= 0 || req.Page > maxRows {
		req.Page = maxRows
	}
	source, err := s.take(ctx, req.Page, func(ctx context.Context) (reader.Rows, error) {
		return reader.Plain(s.source.Scan(ctx, req.Read)), nil
	})
	if err != nil { // it says nothing about the target
		return bt.TooLarge(err)
	}
	var target answer
	for pause, n := bt.NewBackoff(interval.RecheckBackoff(s.cfg.LiveTiming())), 1; ; n++ {
		target, err = s.take(ctx, req.Page, func(ctx context.Context) (reader.Rows, error) {
			return s.reader.Read(ctx, reader.Query{Read: req.Read})
		})
		if !bt.Transient(err) || n == attempts || bt.Sleep(ctx, pause.NextBackOff()) != nil {
			break
		}
	}
	if req.LargestReply > 0 && bt.TooLarge(err) {
		return true
	}
	met, suspects := s.differing(state, req, source, target)
	var verdicts []compare.Verdict
	if err == nil && len(suspects) > 0 {
		verdicts, err = s.recheck(ctx, req, suspects)
	}
	if ctx.Err() != nil {
		return false
	}
	for i, verdict := range verdicts {
		if tenant, _ := s.tenants.Of(suspects[i]); verdict.Mismatch() && met[tenant] {
			delete(met, tenant)
			s.suspect(mismatch{tenant: tenant, key: suspects[i], verdict: verdict, standing: state.Of(tenant), at: time.Now()})
		}
	}
	for tenant := range met {
		s.record(state, tenant, err)
	}
	if err == nil && req.single {
		s.time(state, req.tenant, source.took, target.took)
	}
	return false
}

// maxFilterChecks bounds the rows of one read whose filtered answers are rechecked.
const maxFilterChecks = 3

// recheck judges rows whose answers differed. Where the rows are equal, the filter may yet be at fault.
func (s *Shadow) recheck(ctx context.Context, req request, keys []string) ([]compare.Verdict, error) {
	verdicts, err := s.comparer.Compare(ctx, keys)
	if err != nil || req.Filter == nil {
		return verdicts, err
	}
	for i, key := range keys[:min(len(keys), maxFilterChecks)] {
		if verdicts[i] != compare.Equal {
			continue
		}
		differs, err := s.comparer.FilterDiffers(ctx, key, req.Filter)
		if err != nil {
			return nil, err
		}
		if differs {
			verdicts[i] = compare.Different
		}
	}
	return verdicts, nil
}

// differing returns the tenants that the read met, and the keys whose two answers differ.
func (s *Shadow) differing(
	state *log.State, req request, source, target answer,
) (met map[string]bool, suspects []string) {
	met = map[string]bool{}
	if req.single {
		met[req.tenant] = true
	}
	join := reader.NewJoin(reader.Slice(source.entries), reader.Slice(target.entries), req.Reversed)
	for left, right := len(source.entries), len(target.entries); (left > 0 || !source.cut) && (right > 0 || !target.cut); {
		src, tgt, err := join.Next()
		if err != nil {
			break
		}
		if tgt != nil {
			right--
		}
		if src != nil {
			left--
		} else {
			src = &reader.Entry{}
			src.Key = tgt.Key
		}
		tenant, fits := s.tenants.Of(src.Key)
		if !fits || !Shadowed(state.Rung(tenant)) {
			continue
		}
		met[tenant] = true
		if (tgt == nil || !tgt.Dirty) && s.comparer.Diff(src.Row, tgt).Mismatch() && len(suspects) < maxRows {
			suspects = append(suspects, src.Key)
		}
	}
	return met, suspects
}

func (s *Shadow) suspect(p mismatch) {
	// Just after the move to verify, writes that left no intent are still being copied.
	cfg := s.cfg
	if !p.standing.Swept && cfg.Now().Sub(p.standing.VerifyAt) < cfg.LiveTiming().Settle() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.count = 1
	for i := maxPending; i < len(s.pending); i++ {
		if like := &s.pending[i]; like.tenant == p.tenant && like.verdict == p.verdict && like.standing == p.standing {
			like.count++
			like.at = p.at
			return
		}
	}
	s.pending = append(s.pending, p)
}

func (s *Shadow) record(state *log.State, tenant string, err error) {
	window := state.Of(tenant).ShadowSeq
	s.recorder.For(state, tenant).Record(func(t *evidence.Tally) {
		switch {
		case t.Window != window:
		case err != nil:
			t.Errors++
		default:
			t.Matched++
		}
	})
	if err != nil {
		s.count(metrics.ShadowErrors, 1, state.LoggedAs(tenant))
	} else {
		s.count(metrics.ShadowCompared, 1, state.LoggedAs(tenant))
	}
}

func (s *Shadow) time(state *log.State, tenant string, source, target time.Duration) {
	s.recorder.For(state, tenant).Record(func(t *evidence.Tally) {
		t.Source.Observe(source)
		t.Target.Observe(target)
	})
	cfg := s.cfg
	migration := metrics.Tag{Key: metrics.TagMigration, Value: cfg.Name}
	cfg.Metrics.Timing(metrics.ShadowLatency, source, migration, metrics.Tag{Key: metrics.TagSide, Value: "source"})
	cfg.Metrics.Timing(metrics.ShadowLatency, target, migration, metrics.Tag{Key: metrics.TagSide, Value: "target"})
}
