package job

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

// MaxListed is how many notes of one topic a summary lists.
const MaxListed = 1000

const (
	failedTopic = "failed"
	maxReason   = 500
)

type storedNote struct {
	Key    text.Bytes `json:"key"`
	Side   Side       `json:"side,omitempty"`
	Tenant text.Bytes `json:"tenant,omitempty"`
	Reason string     `json:"reason,omitempty"`
}

func storedNoteOf(n jobs.Finding, side Side) storedNote {
	reason := strings.ToValidUTF8(n.Reason[:min(len(n.Reason), maxReason)], "?")
	return storedNote{Key: text.Bytes(n.Key), Side: side, Tenant: text.Bytes(n.Tenant), Reason: reason}
}

func (n storedNote) note() jobs.Finding {
	return jobs.Finding{Key: string(n.Key), Tenant: string(n.Tenant), Reason: n.Reason}
}

// NoteSet holds the notes of one topic, one for each key, for all of a job's processes.
type NoteSet struct {
	store  store
	prefix string
}

// Notes returns a set that ends with the job, and shows in its findings and its summary.
func (j *Job) Notes(topic string) NoteSet { return NoteSet{j.store, j.key(noteFolder + topic + "/")} }

// Lasting returns a set of notes that all jobs share.
func (j *Job) Lasting(topic string) NoteSet { return NoteSet{j.store, lastingPrefix + topic + "/"} }

func (s NoteSet) key(key string) string { return s.prefix + keylist.Digest(key) }

// Put makes a note durable.
func (s NoteSet) Put(ctx context.Context, n jobs.Finding) error {
	_, err := s.put(ctx, storedNoteOf(n, ""))
	return err
}

func (s NoteSet) put(ctx context.Context, n storedNote) (isNew bool, err error) {
	key := s.key(string(n.Key))
	_, err = swap(ctx, s.store, control.Record{Key: key}, n)
	if !errors.Is(err, control.ErrConflict) {
		return err == nil, err
	}
	_, err = update(ctx, s.store, key, func(old *storedNote) error {
		*old = n
		return nil
	})
	return false, err
}

// Each visits the notes in no order.
func (s NoteSet) Each(ctx context.Context, visit func(jobs.Finding)) error {
	return s.each(ctx, func(n storedNote) { visit(n.note()) })
}

func (s NoteSet) each(ctx context.Context, visit func(storedNote)) error {
	return s.store.Each(ctx, s.prefix, func(rec control.Record) error {
		n, err := decode[storedNote](rec)
		if err == nil {
			visit(n)
		}
		return err
	})
}

// Delete removes the notes about keys.
func (s NoteSet) Delete(ctx context.Context, keys ...string) error {
	records := make([]string, len(keys))
	for i, key := range keys {
		records[i] = s.key(key)
	}
	return s.store.Delete(ctx, records...)
}

// Findings sums up the notes of a job whose shards are all done.
type Findings struct {
	tenants map[string]map[string]bool // by topic
	listed  map[string][]storedNote
	failed  int64
}

// Tenants returns the tenants that have a note of a topic, sorted.
func (f *Findings) Tenants(topic string) []string { return slices.Sorted(maps.Keys(f.tenants[topic])) }

// Failed returns the tenants that have a failed key, sorted.
func (f *Findings) Failed() []string { return f.Tenants(failedTopic) }

func (j *Job) findings(ctx context.Context) (*Findings, error) {
	return readFindings(ctx, j.store, j.key(noteFolder))
}

func readFindings(ctx context.Context, s store, prefix string) (*Findings, error) {
	f := &Findings{tenants: map[string]map[string]bool{}, listed: map[string][]storedNote{}}
	err := s.Each(ctx, prefix, func(rec control.Record) error {
		n, err := decode[storedNote](rec)
		topic, _, _ := strings.Cut(rec.Key[len(prefix):], "/")
		if f.tenants[topic] == nil {
			f.tenants[topic] = map[string]bool{}
		}
		f.tenants[topic][string(n.Tenant)] = true
		if len(f.listed[topic]) < MaxListed {
			f.listed[topic] = append(f.listed[topic], n)
		}
		if topic == failedTopic {
			f.failed++
		}
		return err
	})
	for _, notes := range f.listed {
		slices.SortFunc(notes, func(a, b storedNote) int { return strings.Compare(string(a.Key), string(b.Key)) })
	}
	return f, err
}

// Clean returns the job's names that it still cares for, less those that stand for a blamed tenant.
func (j *Job) Clean(state *log.State, blamed ...[]string) []string {
	var drop []string
	for _, tenant := range slices.Concat(blamed...) {
		drop = append(drop, j.NamesFor(state, tenant)...)
	}
	slices.Sort(drop)
	return slices.DeleteFunc(Without(j.Names, drop), func(name string) bool { return !j.Cares(state, name) })
}
