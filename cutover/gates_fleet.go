package cutover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on who the members are.

// membersGate waits for every proxy, however long it has been silent: one that last saw a tenant
// pending goes on writing without intents, until max_stale.
var membersGate = gate{
	name: "members",
	open: func(f *facts, s *subject) bool { return f.unheard(s.ReplicateSeq, "replicate") == nil },
	words: func(f *facts, s *subject) (string, string, string) {
		r := cmp.Or(f.unheard(s.ReplicateSeq, "replicate"), unacknowledged(f.members, s.ReplicateSeq, "replicate"))
		return r.Reason, "all", r.Next
	},
}

// unheard returns a refusal if a member that may still be serving has not acknowledged an entry.
func (f *facts) unheard(seq int64, what string) *tenants.Refusal {
	if len(control.Behind(f.members, seq)) > 0 {
		return unacknowledged(f.members, seq, what)
	}
	if f.state.RebuildSeq == 0 {
		return nil
	}
	// A rebuilt control table knows nothing of a proxy that has not reached it since.
	left := f.state.RebuiltAt.Add(f.cfg.Timing.MaxStale + f.cfg.Timing.Settle()).Sub(f.now)
	if left <= 0 {
		return nil
	}
	return &tenants.Refusal{
		Gate:   "members",
		Reason: "proxies that the rebuilt control table does not list may not have acknowledged " + what,
		Next:   fmt.Sprintf("wait %v, until they would refuse requests", (left + time.Second).Truncate(time.Second)),
	}
}

// strictly waits for an entry to be acknowledged, and refuses if a member that may still be serving
// has not done so.
func (d *Driver) strictly(ctx context.Context, seq int64, what string) (err error) {
	if err := d.control.Await(ctx, seq, d.cfg.Now()); err != nil {
		return err
	}
	f := &facts{cfg: d.cfg, now: d.cfg.Now()}
	if f.state, err = d.State(ctx); err != nil {
		return err
	}
	if f.members, err = d.control.Members(ctx); err != nil {
		return err
	}
	if refusal := f.unheard(seq, what); refusal != nil {
		return refusal
	}
	return nil
}

func unacknowledged(members []tenants.Member, seq int64, what string) *tenants.Refusal {
	behind := control.Behind(members, seq)
	r := &tenants.Refusal{
		Gate:   "members",
		Reason: fmt.Sprintf("%d of %d members have acknowledged %s", len(members)-len(behind), len(members), what),
		Next:   "migratectl members; replace those that are outdated, and for those that you know to be dead, " + text.Command("members evict", behind),
	}
	if len(behind) > 0 {
		r.Reason += " (not " + text.Some(behind) + ")"
	}
	return r
}

// proxies counts the live proxies, and lists the required services that have none.
func (f *facts) proxies() (live int, absent []string) {
	absent = slices.Clone(f.cfg.Gates.Services)
	for _, m := range f.members {
		if m.Role == tenants.Proxy && control.Live(m, f.cfg.Timing, f.now) {
			live++
			absent = slices.DeleteFunc(absent, func(service string) bool { return service == m.Service })
		}
	}
	return live, absent
}

func proxyWords(f *facts, _ *subject) (string, string, string) {
	const next = "deploy the proxy, then check with migratectl members"
	live, absent := f.proxies()
	figure := fmt.Sprintf("%d live proxies", live)
	if len(absent) > 0 {
		figure += ", none in " + text.Some(absent)
	}
	if len(f.cfg.Gates.Services) > 0 {
		return figure, "one in each of " + text.Some(f.cfg.Gates.Services), next
	}
	return figure, "at least 1", next
}

var proxyGate = gate{
	name: "proxy",
	open: func(f *facts, _ *subject) bool {
		live, absent := f.proxies()
		return live > 0 && len(absent) == 0
	},
	words: proxyWords,
}

var servicesGate = gate{
	name: "services",
	open: func(f *facts, _ *subject) bool {
		_, absent := f.proxies()
		return len(absent) == 0
	},
	words: func(f *facts, s *subject) (string, string, string) {
		if len(f.cfg.Gates.Services) == 0 {
			return "none required", "those of gates.services", ""
		}
		return proxyWords(f, s)
	},
}
