package status

// Outcome is the outcome of a [Check].
type Outcome string

// The outcomes. Only CheckFailed keeps tenants from entering replicate.
const (
	CheckOK      Outcome = "ok"
	CheckWarning Outcome = "warning"
	CheckFailed  Outcome = "failed"
	CheckSkipped Outcome = "skipped"
)

// Check is one of doctor's findings.
type Check struct {
	Name   string  `json:"name"`
	Status Outcome `json:"status"`
	Detail string  `json:"detail"`
}
