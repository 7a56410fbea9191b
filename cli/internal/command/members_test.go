package command

import (
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestMembersAreListedAndEvicted(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		h.ok("members", "--json").prints(`{"members":[]}`)
		bed.App("web")
		bed.App("dead\x1b[2J").Crash()
		bed.Advance(tenants.Replicate, "acme")
		time.Sleep(time.Minute)
		onlyPrintable(t, h.ok("members").prints("web", "silent", "1 live proxy, 1 silent").stdout)

		var got struct{ Members []status.Member }
		h.ok("members", "--json").decode(&got)
		byHealth := map[status.Health]status.Member{}
		for _, m := range got.Members {
			byHealth[m.Health] = m
		}
		live, dead := byHealth[status.Live], byHealth[status.Silent]
		if live.Service != "web" || live.Lag != 0 || dead.Lag != 1 {
			t.Fatalf("members: %+v", got.Members)
		}
		h.run("members", "evict", dead.ID, live.ID).exits(exitRefused).says("lease")
		h.run("members", "evict", dead.ID, "nobody").exits(exitUsage)
		h.ok("members", "evict", dead.ID, "--dry-run").prints("would evict")
		h.ok("members", "evict", "--host", dead.Host, "--dry-run").prints("would evict " + dead.ID)
		h.ok("members", "evict", "--silent-for", "30m").prints("no member to evict")
		h.run("members", "evict", "--silent-for", "1m").exits(exitRefused).says(dead.ID, "--confirm users")
		h.run("members", "evict", "--silent-for", "1s").exits(exitUsage).says("timing.lease")
		h.run("members", "evict").exits(exitUsage)
		h.ok("status").prints("! proxies that are dead", dead.ID)
		h.run("members", "evict", dead.ID).exits(exitRefused).says("confirm", "--confirm users")
		h.run("members", "evict", dead.ID, "--confirm", "other").exits(exitRefused)
		h.typing("yes\n").run("members", "evict", dead.ID).exits(exitRefused).says("can lose writes")
		h.ok("members").prints("1 silent")
		h.typing("users\n").ok("members", "evict", dead.ID).prints("evicted " + dead.ID)
		h.ok("members", "--json").decode(&got)
		if len(got.Members) != 1 {
			t.Errorf("members after the eviction: %+v", got.Members)
		}
	})
}
