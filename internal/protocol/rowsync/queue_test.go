package rowsync

import (
	"fmt"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAFullQueueKeepsNotesAndRoomForOtherTenants(t *testing.T) {
	cfg := config.Default()
	cfg.Key = "{tenant}#{user}"
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil {
		t.Fatal(err)
	}
	q := NewQueue(&cfg, observe.New(&cfg, resolver, nil))
	add := func(key string) {
		q.Add(key, Change{Key: key, Intents: []meta.Intent{meta.NewIntent(key, time.Now())}})
	}
	const rows = 5000
	for i := range rows {
		add(fmt.Sprintf("flood#%04000d", i))
	}
	if q.bytes > maxQueuedBytes || len(q.book.left) == 0 || len(q.tasks)+len(q.book.left) != rows {
		t.Errorf("%d rows are queued in %d bytes, and %d left to the journal", len(q.tasks), q.bytes, len(q.book.left))
	}
	quiet := fmt.Sprintf("quiet#%04000d", 0)
	add(quiet)
	if q.tasks[quiet] == nil {
		t.Fatal("another tenant's row found no room")
	}
	if _, second := q.nextTask(), q.nextTask(); second.row != quiet {
		t.Error("another tenant's row waits behind the flood")
	}
}
