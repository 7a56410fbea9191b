package overview

import (
	"context"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/fleet"
	"github.com/btmigrate/btmigrate/status"
)

// Members lists the members with their health and lag.
func (o *Observer) Members(ctx context.Context) ([]status.Member, error) {
	f, err := fleet.Read(ctx, o.cfg, o.control)
	if err != nil {
		return nil, err
	}
	return memberStatuses(f), nil
}

func memberStatuses(f fleet.Fleet) []status.Member {
	list := make([]status.Member, len(f.Members))
	for i, m := range f.Members {
		list[i] = status.Member{Member: m, Health: status.Live, Lag: max(0, f.State.Seq-m.Ack)}
		switch {
		case !m.LeavesAt.IsZero():
			list[i].Health = status.Leaving
		case !control.Live(m, f.Now):
			list[i].Health = status.Silent
		case m.Outdated:
			list[i].Health = status.Outdated
		}
	}
	return list
}
