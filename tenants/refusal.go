package tenants

import (
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// Refusal is the error for a step that a gate or a rule does not allow.
type Refusal struct {
	Gate    Gate
	Tenants []string
	// Reason gives the gate's figure beside its threshold, for the first of Tenants.
	Reason string
	// Next is what to do about it, usually a command.
	Next string
	// MayOpen means that the gate may open with nothing but time and traffic, so that it is worth asking again.
	MayOpen bool
}

func (r *Refusal) Error() string {
	msg := "refused by " + string(r.Gate)
	if len(r.Tenants) > 0 {
		msg += " for " + text.Some(r.Tenants)
	}
	msg += ": " + r.Reason
	if r.Next != "" {
		msg += fmt.Sprintf("; next: %s", r.Next)
	}
	return msg
}
