package overview

import (
	"github.com/btmigrate/btmigrate/internal/job"
	"github.com/btmigrate/btmigrate/status"
)

func jobStatuses(stored []job.Status) []status.Job {
	list := make([]status.Job, len(stored))
	for i, j := range stored {
		list[i] = status.Job{
			ID: j.ID, Kind: j.Kind, Mode: j.Mode, Tenants: j.Tenants, State: string(j.State), Under: j.Under,
			Started: j.Started, Heartbeat: j.Heartbeat, Ended: j.Ended,
			Fraction: j.Fraction, Counts: j.Counts, Workers: j.Workers, Brakes: j.Brakes,
		}
		for _, n := range j.FailedKeys {
			list[i].FailedKeys = append(list[i].FailedKeys, status.FailedKey{Key: n.Key, Reason: n.Reason})
		}
	}
	return list
}
