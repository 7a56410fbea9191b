package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

// ErrKeyListExpired means that a list can no longer be read. Opening the [KeyList] without a state
// gives a new list, which may be in another order and so must be read from its start.
var ErrKeyListExpired = errors.New("the key list has expired")

// KeyList is a fixed, numbered list of row keys, so that workers can share it by index and
// checkpoint a single number. It may be opened any number of times.
type KeyList interface {
	// Open returns the list. The state is nil, or what KeyReader.State returned in an earlier run.
	Open(ctx context.Context, state []byte) (KeyReader, error)
	// ID is a stable digest of what is listed, by which a job recognises its own checkpoint.
	ID() string
}

// KeyReader is an open list. It is safe for concurrent use.
type KeyReader interface {
	// Len is the number of keys.
	Len() int64
	// State is a small record with which another process can open the very same list.
	State() []byte
	// Read yields the keys at [from, to) in order, in bounded memory. The range must lie within
	// [0, Len]. An error from yield ends the read and is returned as it is.
	Read(ctx context.Context, from, to int64, yield func(key string) error) error
	Close() error
}

// Keys returns a key list that is held in memory.
func Keys(keys ...string) KeyList { return keySlice(slices.Clone(keys)) }

type keySlice []string

func (k keySlice) ID() string    { return keylist.Digest(k...) }
func (k keySlice) Len() int64    { return int64(len(k)) }
func (k keySlice) State() []byte { return nil }
func (k keySlice) Close() error  { return nil }

func (k keySlice) Open(context.Context, []byte) (KeyReader, error) {
	for i, key := range k {
		if err := keylist.CheckKey(key); err != nil {
			return nil, fmt.Errorf("%w: key %d of the list: %w", config.ErrInvalid, i+1, err)
		}
	}
	return k, nil
}

func (k keySlice) Read(_ context.Context, from, to int64, yield func(string) error) error {
	if err := keylist.CheckRange(from, to, k.Len()); err != nil {
		return err
	}
	for _, key := range k[from:to] {
		if err := yield(key); err != nil {
			return err
		}
	}
	return nil
}
