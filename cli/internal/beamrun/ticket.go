package beamrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/task"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

const (
	// formatVersion is that of orders and tickets.
	formatVersion = 1
	ticketPrefix  = "beam/"
)

// order is all that a worker is told. It travels in the pipeline.
type order struct {
	Version int      `json:"version"`
	Config  string   `json:"config"` // YAML
	Task    wireTask `json:"task"`
	// Ticket is the key of the run's ticket, and Seq the log's last entry when it was issued.
	Ticket string `json:"ticket"`
	Seq    int64  `json:"seq"`
}

// ticket is a record of the control table that lasts as long as a run is wanted. Workers stop when
// it is deleted, and the first to see the job end writes on it how.
type ticket struct {
	Version int     `json:"version"`
	End     *ending `json:"end,omitempty"`
}

// ending is a job's result, with as much of its error as decides the exit code.
type ending struct {
	Outcome wireResult       `json:"outcome"`
	Error   string           `json:"error,omitempty"`
	Causes  []string         `json:"causes,omitempty"`
	Refusal *tenants.Refusal `json:"refusal,omitempty"`
}

var causes = []struct {
	name string
	err  error
}{{"differences", verify.ErrDifferences}, {"failed-keys", jobs.ErrFailedKeys}, {"invalid", config.ErrInvalid}}

// endingOf returns nil for an error that another attempt might not meet.
func endingOf(outcome jobs.Result, err error) *ending {
	e := &ending{Outcome: wireResultOf(outcome)}
	if err == nil {
		return e
	}
	e.Error = err.Error()
	e.Refusal, _ = errors.AsType[*tenants.Refusal](err)
	for _, cause := range causes {
		if errors.Is(err, cause.err) {
			e.Causes = append(e.Causes, cause.name)
		}
	}
	if e.Refusal == nil && e.Causes == nil {
		return nil
	}
	return e
}

func (e *ending) err() error {
	if e.Error == "" {
		return nil
	}
	remote := remoteError{message: e.Error}
	if e.Refusal != nil {
		remote.causes = []error{e.Refusal}
	}
	for _, cause := range causes {
		for _, name := range e.Causes {
			if name == cause.name {
				remote.causes = append(remote.causes, cause.err)
			}
		}
	}
	return remote
}

type remoteError struct {
	message string
	causes  []error
}

func (e remoteError) Error() string   { return e.message }
func (e remoteError) Unwrap() []error { return e.causes }

// issue writes a new ticket, and returns the order that goes with it.
func issue(ctx context.Context, c *control.Control, t task.Task) (order, error) {
	state, err := c.State(ctx)
	if err != nil {
		return order{}, err
	}
	o, err := newOrder(c.Config(), t, ticketPrefix+control.NewMemberID(), state.Seq)
	if err != nil {
		return order{}, err
	}
	return o, writeTicket(ctx, c, control.Record{Key: o.Ticket}, nil)
}

func newOrder(cfg config.Config, t task.Task, ticket string, seq int64) (order, error) {
	cfg.Rollout = config.Rollout{} // it can list thousands of tenants, and jobs do not read it
	text, err := yaml.Marshal(cfg)
	return order{Version: formatVersion, Config: string(text), Task: wireTaskOf(t), Ticket: ticket, Seq: seq}, err
}

func (o order) config() (config.Config, error) {
	if o.Version != formatVersion {
		return config.Config{}, fmt.Errorf("the launcher sent version %d of an order, and this worker reads version %d",
			o.Version, formatVersion)
	}
	cfg := config.Default()
	if err := yaml.Unmarshal([]byte(o.Config), &cfg); err != nil {
		return cfg, fmt.Errorf("read the launcher's configuration: %w", err)
	}
	return cfg.Resolved()
}

func writeTicket(ctx context.Context, c *control.Control, old control.Record, end *ending) error {
	value, err := json.Marshal(ticket{Version: formatVersion, End: end})
	if err == nil {
		_, err = c.Swap(ctx, old, value)
	}
	return err
}

// readTicket returns a record with no version if the ticket has been withdrawn.
func readTicket(ctx context.Context, c *control.Control, key string) (t ticket, rec control.Record, err error) {
	rec, err = c.Get(ctx, key)
	if err != nil || rec.Version == "" {
		return t, rec, err
	}
	if err := json.Unmarshal(rec.Value, &t); err != nil {
		return ticket{}, rec, fmt.Errorf("read %s: %w", key, err)
	}
	if t.Version != formatVersion {
		return ticket{}, rec, fmt.Errorf("%s has version %d, and this build reads version %d", key, t.Version, formatVersion)
	}
	return t, rec, nil
}
