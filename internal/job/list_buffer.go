package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

// A page of a key list ends at pageKeys keys or pageBytes. A remote list limits its requests, and not its keys.
const (
	pageKeys  = 50_000
	pageBytes = 4 << 20
)

// listBuffer reads one shard's keys in large pages, each while the one before is being worked through.
type listBuffer struct {
	list    jobs.KeyReader
	current listPage
	ahead   chan listPage // nil unless a page is on its way
	cancel  context.CancelFunc
}

// listPage is the keys from an index on, and the error that follows them, if any.
type listPage struct {
	from int64
	keys []string
	err  error
}

func (p listPage) end() int64 { return p.from + int64(len(p.keys)) }

// read returns the next keys from an index on: at least one, at most n, and none from end on.
func (b *listBuffer) read(ctx context.Context, from, n, end int64) ([]string, error) {
	for from < b.current.from || from >= b.current.end() {
		if b.current.err != nil {
			return nil, b.current.err
		}
		if b.ahead == nil {
			b.fetch(ctx, from, end)
		}
		b.current = <-b.ahead
		b.ahead = nil
		b.cancel()
		if next := b.current.end(); b.current.err == nil && next < end {
			b.fetch(ctx, next, end)
		}
	}
	to := min(from+n, end, b.current.end())
	return b.current.keys[from-b.current.from : to-b.current.from], nil
}

func (b *listBuffer) fetch(ctx context.Context, from, end int64) {
	ctx, b.cancel = context.WithCancel(ctx)
	ahead := make(chan listPage, 1)
	b.ahead = ahead
	go func() { ahead <- readPage(ctx, b.list, from, min(from+pageKeys, end)) }()
}

// close stops the reading ahead.
func (b *listBuffer) close() {
	if b.ahead != nil {
		b.cancel()
		<-b.ahead
		b.ahead = nil
	}
}

func readPage(ctx context.Context, list jobs.KeyReader, from, to int64) listPage {
	page, size := listPage{from: from}, 0
	err := list.Read(ctx, from, to, func(key string) error {
		if err := keylist.CheckKey(key); err != nil {
			return err
		}
		page.keys = append(page.keys, key)
		size += len(key)
		if size >= pageBytes {
			return errEnough
		}
		return nil
	})
	switch {
	case errors.Is(err, errEnough):
	case err != nil:
		page.err = fmt.Errorf("read the key list: %w", err)
	case page.end() < to:
		page.err = fmt.Errorf("read the key list: it ended at key %d, short of its %d", page.end(), list.Len())
	}
	return page
}
