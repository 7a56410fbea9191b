package rowsync

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// errClosing is worth trying again after, as a tenant's close is soon committed or taken back.
var errClosing = status.Error(codes.Unavailable, "btmigrate: the row is not synced while its tenant is being finished")

// leaveClosed settles the rows of tenants that are finishing before the others, and returns the rest. The sync's
// deadline must have been fixed, so that none outlives a tenant's close by more.
func (s *Syncer) leaveClosed(rows []*rowSync) []*rowSync {
	view := s.lease.View()
	open := make([]*rowSync, 0, len(rows))
	for _, r := range rows {
		tenant, _ := s.mapper.Tenants.Of(r.slots[0].Key)
		switch standing := view.Of(tenant); {
		case standing.Committed: // all of its rows are at home, so there is nothing to copy
			r.finish(nil)
		case standing.Closed:
			r.finish(errClosing)
		default:
			open = append(open, r)
			continue
		}
		r.end(nil)
	}
	return open
}
