// Package keylist has the checks that all key lists share, and reads files that list keys or tenants.
package keylist

import (
	"crypto/sha256"
	"encoding/hex"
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
)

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

// Digest returns a short, stable name for a list of strings.
func Digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(h.Sum(nil)[:12])
}
