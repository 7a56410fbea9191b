package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/btmigrate/btmigrate/jobs"
)

// slowList takes a second for each read, and fails at one index.
type slowList struct {
	jobs.KeyReader
	failAt int64
}

var errBadKey = errors.New("bad key")

func longKey(i int64) string { return fmt.Sprint(i, strings.Repeat("k", 3000)) }

func (l slowList) Read(ctx context.Context, from, to int64, yield func(string) error) error {
	time.Sleep(time.Second)
	for i := from; i < to; i++ {
		if i == l.failAt {
			return errBadKey
		}
		if err := errors.Join(ctx.Err(), yield(longKey(i))); err != nil {
			return err
		}
	}
	return nil
}

func TestAListIsReadAheadUpToItsFirstError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const first, failAt = 7, 4000 // several pages, as the keys are long
		buffer := &listBuffer{list: slowList{failAt: failAt}}
		defer buffer.close()
		var waited time.Duration
		for next := int64(first); ; time.Sleep(time.Second) {
			began := time.Now()
			keys, err := buffer.read(t.Context(), next, listChunk, 2*failAt)
			waited += time.Since(began)
			if err != nil {
				if !errors.Is(err, errBadKey) || next != failAt || waited != time.Second {
					t.Errorf("%v at key %d, after waiting %v", err, next, waited)
				}
				return
			}
			if slices.Index(keys, longKey(next)) != 0 || keys[len(keys)-1] != longKey(next+int64(len(keys))-1) {
				t.Fatalf("the wrong keys came for %d", next)
			}
			next += int64(len(keys))
		}
	})
}
