package selftest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/selftest/internal/probe"
)

// ErrFailed means that a check has failed. The report says which.
var ErrFailed = errors.New("selftest failed")

// Status is the outcome of a check.
type Status string

// The outcomes. Only Failed fails the test.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	// Skipped is for a check that another's failure cut short.
	Skipped Status = "skipped"
)

// Result is what came of one check.
type Result struct {
	Check
	Status Status
	// Detail says what went wrong, or else what was seen. It may be empty if all is well.
	Detail string
	// Requests is how many answers a migration or its conformance check has checked.
	Requests int
	// Timings are a measurement's figures. The first is the one to hold the others against.
	Timings []Timing
}

// Timing is how long one kind of request took, sent one at a time.
type Timing struct {
	Name        string
	Requests    int
	Median, P95 time.Duration
}

// Report is what came of a test.
type Report struct {
	Results []Result
	// Leftovers are the ids of tables that may still exist, or still have a claim. [Clean] tries again.
	Leftovers []string
	Elapsed   time.Duration
}

// verdict returns an error that names the checks that failed, if any did.
func (r Report) verdict() error {
	var failed []string
	for _, res := range r.Results {
		if res.Status == Failed {
			failed = append(failed, res.Name)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrFailed, strings.Join(failed, ", "))
}

func probeResult(c Check, outcome probe.Outcome) Result {
	if outcome.Err != nil {
		return Result{Check: c, Status: Failed, Detail: outcome.Err.Error()}
	}
	res := Result{Check: c, Status: OK, Detail: outcome.Note}
	if outcome.Warning != "" {
		res.Status = Warning
		res.Detail = outcome.Warning
	}
	for _, timing := range outcome.Timings {
		res.Timings = append(res.Timings, Timing(timing))
	}
	return res
}
