// Package keylist gives jobs a fixed, numbered list of row keys that comes from outside Bigtable.
// Because the list is numbered, workers can share it by index range and checkpoint a single number.
//
// Files are read here. BigQuery is in package bq, so that only programs that use it link it.
package keylist

import (
	"context"
	"errors"
	"fmt"
)

// MaxKeyBytes is Bigtable's limit on a row key.
const MaxKeyBytes = 4096

var (
	// ErrEmpty refuses a file with nothing in it. A failed export leaves one, and a job given it
	// would report success.
	ErrEmpty = errors.New("the list is empty")
	// ErrOtherList means that a state was saved for a different list, so its indexes do not apply.
	ErrOtherList = errors.New("the checkpoint belongs to a different key list")
	// ErrExpired means that a list can no longer be read. Opening the Source without a state gives
	// a new list, which may be in another order and so must be read from its start.
	ErrExpired = errors.New("the key list has expired")
)

// Source says where a list comes from. It may be opened any number of times.
type Source interface {
	// Open returns the list. The state is nil, or what Reader.State returned in an earlier run.
	Open(ctx context.Context, state []byte) (Reader, error)
	// ID is a stable digest of what is listed, by which a job recognises its own checkpoint.
	ID() string
}

// Reader is an open list. It is safe for concurrent use.
type Reader interface {
	// Len is the number of keys.
	Len() int64
	// State is a small record with which another process can open the very same list.
	State() []byte
	// Read yields the keys at [from, to) in order, in bounded memory. The range must lie within
	// [0, Len]. An error from yield ends the read and is returned as it is.
	Read(ctx context.Context, from, to int64, yield func(key string) error) error
	Close() error
}

// CheckKey refuses what cannot be a row key. As a prefix, an empty key would select the whole table.
func CheckKey(key string) error {
	if key == "" {
		return errors.New("the key is empty")
	}
	if len(key) > MaxKeyBytes {
		return fmt.Errorf("the key has %d bytes, and a row key has at most %d", len(key), MaxKeyBytes)
	}
	return nil
}

// CheckRange refuses a range that does not lie within a list of n keys.
func CheckRange(from, to, n int64) error {
	if from < 0 || from > to || to > n {
		return fmt.Errorf("keys [%d, %d) are outside the list of %d", from, to, n)
	}
	return nil
}
