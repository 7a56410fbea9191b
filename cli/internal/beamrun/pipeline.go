package beamrun

import (
	"context"
	"fmt"
	"time"

	df "google.golang.org/api/dataflow/v1b3"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

const (
	dataflowPoll = 30 * time.Second
	// maxPollFailures is how many looks in a row may fail before the launcher gives the job up.
	maxPollFailures = 20

	// A pipeline is asked to cancel up to cancelTries times, each within cancelTimeout.
	cancelTries   = 3
	cancelTimeout = 5 * time.Second
)

// pipeline is a job that Dataflow has accepted.
type pipeline struct {
	jobs                *df.ProjectsLocationsJobsService
	project, region, id string
}

func (p pipeline) get(ctx context.Context, timeout time.Duration) (*df.Job, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return p.jobs.Get(p.project, p.region, p.id).Context(ctx).Do()
}

// follow waits for the pipeline to end. If ctx ends first, or the pipeline is lost from sight, it cancels it,
// as its machines would otherwise go on being paid for.
func (p pipeline) follow(ctx context.Context, cfg config.Config) error {
	over := false
	err := awaitDataflow(ctx, func() (*df.Job, error) {
		j, err := p.get(ctx, dataflowPoll)
		over = err == nil && hasEnded(j)
		return j, err
	})
	if over {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	// The workers first get time to read their ticket, save their checkpoints and leave the migration.
	timing := cfg.LiveTiming()
	_ = bt.Sleep(ctx, interval.BeamLook(timing)+2*interval.ExitTimeout(timing)) // nothing can end this context
	if failure := p.cancel(ctx); failure != nil {
		cfg.Logger.ErrorContext(ctx, "the pipeline could not be cancelled", "error", failure, "next",
			fmt.Sprintf("gcloud dataflow jobs cancel %s --project %s --region %s", p.id, p.project, p.region))
	}
	return err
}

func (p pipeline) cancel(ctx context.Context) (err error) {
	for range cancelTries {
		asking, cancel := context.WithTimeout(ctx, cancelTimeout)
		_, err = p.jobs.Update(p.project, p.region, p.id, &df.Job{RequestedState: cancelled}).Context(asking).Do()
		cancel()
		if err == nil {
			return nil
		}
		// Dataflow refuses to cancel what has ended.
		if j, err := p.get(ctx, cancelTimeout); err == nil && (hasEnded(j) || j.CurrentState == cancelling) {
			return nil
		}
	}
	return err
}

// States of a Dataflow job.
const (
	succeeded  = "JOB_STATE_DONE"
	cancelling = "JOB_STATE_CANCELLING"
	cancelled  = "JOB_STATE_CANCELLED"
)

func hasEnded(j *df.Job) bool {
	switch j.CurrentState {
	case succeeded, cancelled, "JOB_STATE_FAILED", "JOB_STATE_DRAINED", "JOB_STATE_UPDATED":
		return true
	}
	return false
}

func awaitDataflow(ctx context.Context, get func() (*df.Job, error)) error {
	for failures := 0; ; {
		if err := bt.Sleep(ctx, dataflowPoll); err != nil {
			return err
		}
		switch j, err := get(); {
		case err != nil:
			failures++
			if failures == maxPollFailures {
				return err
			}
		case j.CurrentState == succeeded:
			return nil
		case hasEnded(j):
			return fmt.Errorf("job %s has ended as %s; its logs in Dataflow say why", j.Id, j.CurrentState)
		default:
			failures = 0
		}
	}
}
