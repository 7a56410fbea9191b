package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/jobs"
)

// keptSummaries is how many ended jobs stay on record.
const keptSummaries = 100

// head is the record of a command's latest job.
type head struct {
	Kind    jobs.Kind `json:"kind"`
	Mode    string    `json:"mode,omitempty"`
	Tenants text.List `json:"tenants"`
	Listed  bool      `json:"listed,omitempty"`
	// State is Starting, Running, Failed, Done or Void. The others are derived.
	State   State     `json:"state"`
	Under   int64     `json:"under,omitempty"`
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended,omitzero"`
	// Round counts the reruns that have retried failed keys.
	Round    int  `json:"round,omitempty"`
	Prepared bool `json:"prepared,omitempty"`

	Counts   jobs.Counts             `json:"counts,omitzero"`
	Achieved text.List               `json:"achieved,omitempty"`
	Notes    map[string][]storedNote `json:"notes,omitempty"`
}

func (h head) unfinished() bool { return h.State == Running || h.State == Failed }

func (h head) notes() Notes {
	notes := Notes{}
	for topic, stored := range h.Notes {
		for _, n := range stored {
			notes[topic] = append(notes[topic], n.note())
		}
	}
	return notes
}

// open finds the command's unfinished job, or creates one.
func (j *Job) open(ctx context.Context) (h head, resumed bool, err error) {
	timing := j.Config.LiveTiming()
	for pause := bt.NewBackoff(interval.PlanBackoff(timing)); ; {
		h, rec, err := get[head](ctx, j.store, headPrefix+j.id)
		if err != nil {
			return h, false, err
		}
		// Read after the head, so that it is no older than the job, and holds the proofs of one that ended.
		state, err := j.Tables.Control.State(ctx)
		if err != nil {
			return h, false, err
		}
		if needed, err := j.spec.Check(j.Config, state, j.Names); err != nil || !needed {
			return h, false, cmp.Or(err, errMovedOn)
		}
		resumed = h.unfinished() && h.resumable(state)
		switch {
		case h.State == Starting && j.Config.Now().Sub(h.Started) <= timing.Lease:
			err = cmp.Or(bt.Sleep(ctx, pause.NextBackOff()), control.ErrConflict)
		case resumed:
			h, err = j.resume(ctx, h, rec)
		default:
			h, err = j.create(ctx, rec)
		}
		if !errors.Is(err, control.ErrConflict) {
			return h, resumed, err
		}
	}
}

// resume fails with [control.ErrConflict] if the head must be read again.
func (j *Job) resume(ctx context.Context, h head, rec control.Record) (head, error) {
	j.Under = h.Under
	j.AsOf = h.Started
	p, found, err := get[partition](ctx, j.store, j.key(partitionName))
	if err == nil && found.Version != "" {
		err = j.openList(ctx, p.List)
	}
	switch {
	case errors.Is(err, jobs.ErrKeyListExpired), err == nil && found.Version == "":
		j.Log.WarnContext(ctx, "the job cannot be resumed, so it starts again", "error", err)
		h.State = Void
		h.Ended = j.Config.Now().UTC()
		_, err = swap(ctx, j.store, rec, h)
		return h, cmp.Or(err, control.ErrConflict)
	case err == nil && h.State == Failed:
		h.State = Running
		h.Ended = time.Time{}
		h.Round++
		_, err = swap(ctx, j.store, rec, h)
	}
	j.partition = p
	j.round = h.Round
	return h, err
}

// create claims the head first, so that of many processes only one partitions it and appends to the log.
func (j *Job) create(ctx context.Context, old control.Record) (head, error) {
	if err := j.openList(ctx, nil); err != nil {
		return head{}, err
	}
	if err := j.validate(ctx); err != nil {
		return head{}, err
	}
	h := head{
		Kind: j.spec.Kind, Mode: j.spec.Mode, Tenants: j.Names, Listed: j.list != nil,
		State: Starting, Started: j.Config.Now().UTC(),
	}
	claim, err := swap(ctx, j.store, old, h)
	if err != nil {
		return h, err
	}
	err = j.begin(ctx)
	if err == nil {
		h.State = Running
		h.Under = j.Under
		j.AsOf = h.Started
		j.round = 0
		_, err = swap(ctx, j.store, claim, h)
	}
	if err != nil {
		ctx, cancel := j.afterwards(ctx)
		defer cancel()
		h.State = Void
		h.Ended = h.Started
		_, _ = swap(ctx, j.store, claim, h) // best effort: a claim also runs out by itself
	}
	return h, err
}

// begin partitions the job and gives it its entry and its records.
func (j *Job) begin(ctx context.Context) (err error) {
	if j.partition, err = j.makePartition(ctx); err != nil {
		return err
	}
	if j.spec.DryRun {
		j.Under = j.Member.Lease.View().Seq
	} else {
		state, err := j.Tables.Control.Update(ctx, func(state *log.State) (*log.Entry, error) {
			if needed, err := j.spec.Check(j.Config, state, j.Names); err != nil || !needed {
				return nil, cmp.Or(err, errMovedOn)
			}
			return &log.Entry{Kind: log.KindJob, Tenants: j.Names, Reason: j.spec.title()}, nil
		})
		if err != nil {
			return err
		}
		j.Under = state.Seq
	}
	if err := erase(ctx, j.store, j.id, j.Under-1); err != nil {
		return err
	}
	if _, err := swap(ctx, j.store, control.Record{Key: j.key(partitionName)}, j.partition); err != nil {
		return err
	}
	_, err = swap(ctx, j.store, control.Record{Key: j.key(shardFolder + openName)}, opening{})
	return err
}

func (s Spec) title() string {
	if s.Mode == "" {
		return string(s.Kind)
	}
	return fmt.Sprintf("%s (%s)", s.Kind, s.Mode)
}

func (j *Job) openList(ctx context.Context, state []byte) (err error) {
	if j.spec.Keys == nil {
		return nil
	}
	if err := j.closeList(); err != nil {
		return err
	}
	list, err := j.spec.Keys.Open(ctx, state)
	if err != nil {
		return fmt.Errorf("open the key list: %w", err)
	}
	j.list = list
	return nil
}

func (j *Job) closeList() error {
	list := j.list
	j.list = nil
	if list == nil {
		return nil
	}
	return list.Close()
}

// updateHead changes the head of this very job while it runs, and otherwise leaves it as it is.
func (j *Job) updateHead(ctx context.Context, change func(*head)) (head, error) {
	errEnded := errors.New("the job has ended")
	h, err := update(ctx, j.store, headPrefix+j.id, func(h *head) error {
		switch {
		case h.Under != j.Under || h.Round != j.round:
			return errMovedOn
		case h.State != Running:
			return errEnded
		}
		change(h)
		return nil
	})
	if errors.Is(err, errEnded) {
		err = nil
	}
	return h, err
}

// erase deletes the records of a command's jobs up to the one that began under an entry.
func erase(ctx context.Context, s store, id string, under int64) error {
	var first, rest []string
	end := runPrefix(id, under+1)
	err := s.Each(ctx, runsOf(id), func(rec control.Record) error {
		switch {
		case rec.Key >= end:
		case rec.Key[len(end):] == shardFolder+openName:
			first = append(first, rec.Key)
		default:
			rest = append(rest, rec.Key)
		}
		return nil
	})
	if err == nil {
		err = s.Delete(ctx, first...)
	}
	if err != nil {
		return err
	}
	return s.Delete(ctx, rest...)
}

type namedHead struct {
	head
	id  string
	rec control.Record
}

// heads returns the latest job of every command, newest first.
func heads(ctx context.Context, s store) (all []namedHead, err error) {
	err = s.Each(ctx, headPrefix, func(rec control.Record) error {
		h, err := decode[head](rec)
		all = append(all, namedHead{h, rec.Key[len(headPrefix):], rec})
		return err
	})
	slices.SortFunc(all, func(a, b namedHead) int {
		return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(b.Under, a.Under))
	})
	return all, err
}

// tidy removes what abandoned jobs have left, and the oldest summaries.
func (j *Job) tidy(ctx context.Context) error {
	all, err := heads(ctx, j.store)
	if err != nil {
		return err
	}
	state, err := j.Tables.Control.State(ctx)
	if err != nil {
		return err
	}
	ended := 0
	for _, h := range all {
		switch {
		case h.unfinished() && void(h.Kind, h.Tenants, h.Under, state):
			h.State = Void
			h.Ended = j.Config.Now().UTC()
			_, err = swap(ctx, j.store, h.rec, h.head)
			if err == nil {
				err = erase(ctx, j.store, h.id, h.Under)
			}
		case h.State == Done || h.State == Void:
			ended++
			if ended > keptSummaries {
				err = cmp.Or(erase(ctx, j.store, h.id, h.Under), j.store.Delete(ctx, h.rec.Key))
			}
		}
		if err != nil && !errors.Is(err, control.ErrConflict) {
			return err
		}
	}
	return nil
}
