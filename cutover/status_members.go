package cutover

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// Health says whether a member is doing its part.
type Health string

// The kinds of health.
const (
	MemberLive     Health = "live"
	MemberSilent   Health = "silent"   // its lease has run out: it is dead, or cut off from the control table
	MemberOutdated Health = "outdated" // it runs another version of the layout, and must be replaced
)

// MemberStatus is a member as the log and the clock show it.
type MemberStatus struct {
	tenants.Member
	Health Health `json:"health"`
	// Lag counts the log's entries that it has not acknowledged.
	Lag int64 `json:"lag"`
}

// Fleet is [Driver.Members] with each member's health and lag.
func (d *Driver) Fleet(ctx context.Context) (_ []MemberStatus, err error) {
	f := &facts{cfg: d.cfg, now: d.cfg.Now()}
	if f.state, err = d.State(ctx); err != nil {
		return nil, err
	}
	if f.members, err = d.Members(ctx); err != nil {
		return nil, err
	}
	return memberStatuses(f), nil
}

func memberStatuses(f *facts) []MemberStatus {
	list := make([]MemberStatus, len(f.members))
	for i, m := range f.members {
		list[i] = MemberStatus{Member: m, Health: MemberLive, Lag: max(0, f.state.Seq-m.Ack)}
		if !control.Live(m, f.cfg.Timing, f.now) {
			list[i].Health = MemberSilent
		} else if m.Outdated {
			list[i].Health = MemberOutdated
		}
	}
	return list
}
