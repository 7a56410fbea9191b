package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control"
)

// The records of jobs:
//
//	job/brakes                            what operators have set
//	job/head/ID                           a command's latest job, and then its summary
//	job/run/ID/UNDER/plan                 its split points
//	job/run/ID/UNDER/shard/N              a lease and a checkpoint
//	job/run/ID/UNDER/shard/~open          there until the job ends
//	job/run/ID/UNDER/note/TOPIC/DIGEST    a failed key, or another finding
//	job/note/TOPIC/DIGEST                 a finding that outlasts its job
const (
	brakesKey     = "job/brakes"
	headPrefix    = "job/head/"
	lastingPrefix = "job/note/"
	partitionName = "plan"
	shardFolder   = "shard/"
	noteFolder    = "note/"
	// openName sorts after every shard and is deleted before them. So a listing that ends with it
	// has missed no shard.
	openName = "~open"
)

func runsOf(id string) string { return "job/run/" + id + "/" }

func runPrefix(id string, under int64) string { return fmt.Sprintf("%s%016d/", runsOf(id), under) }

func (j *Job) key(name string) string { return runPrefix(j.id, j.Under) + name }

// store holds a job's records: the control table, or memory for a dry run.
type store interface {
	Get(ctx context.Context, key string) (control.Record, error)
	Each(ctx context.Context, prefix string, visit func(control.Record) error) error
	Swap(ctx context.Context, old control.Record, value []byte) (control.Record, error)
	Delete(ctx context.Context, keys ...string) error
}

const format = 1

type envelope[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

func encode[T any](value T) ([]byte, error) { return json.Marshal(envelope[T]{format, value}) }

// decode returns the zero value for a record that does not exist.
func decode[T any](rec control.Record) (T, error) {
	var e envelope[T]
	if rec.Version == "" {
		return e.Value, nil
	}
	if err := versioned.Unmarshal(rec.Value, &e, &e.Format, format); err != nil {
		return e.Value, fmt.Errorf("read record %s: %w", rec.Key, err)
	}
	return e.Value, nil
}

func get[T any](ctx context.Context, s store, key string) (value T, rec control.Record, err error) {
	rec, err = s.Get(ctx, key)
	if err == nil {
		value, err = decode[T](rec)
	}
	return value, rec, err
}

func swap[T any](ctx context.Context, s store, old control.Record, value T) (control.Record, error) {
	data, err := encode(value)
	if err != nil {
		return control.Record{}, err
	}
	return s.Swap(ctx, old, data)
}

// update changes a record by compare-and-set, starting again after a conflict.
func update[T any](ctx context.Context, s store, key string, change func(*T) error) (T, error) {
	for {
		value, rec, err := get[T](ctx, s, key)
		if err == nil {
			err = change(&value)
		}
		if err == nil {
			_, err = swap(ctx, s, rec, value)
		}
		if !errors.Is(err, control.ErrConflict) {
			return value, err
		}
	}
}

type memory struct {
	mu      sync.Mutex
	records map[string]control.Record
	writes  int
}

func newMemory() *memory { return &memory{records: map[string]control.Record{}} }

func (m *memory) Get(_ context.Context, key string) (control.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rec := m.records[key]
	rec.Key = key
	return rec, nil
}

func (m *memory) Each(_ context.Context, prefix string, visit func(control.Record) error) error {
	m.mu.Lock()
	records := maps.Clone(m.records)
	m.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(records)) {
		if strings.HasPrefix(key, prefix) {
			if err := visit(records[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *memory) Swap(_ context.Context, old control.Record, value []byte) (control.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[old.Key].Version != old.Version {
		return control.Record{}, control.ErrConflict
	}
	m.writes++
	m.records[old.Key] = control.Record{Key: old.Key, Value: value, Version: strconv.Itoa(m.writes)}
	return m.records[old.Key], nil
}

func (m *memory) Delete(_ context.Context, keys ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, key := range keys {
		delete(m.records, key)
	}
	return nil
}
