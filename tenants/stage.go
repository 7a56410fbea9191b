// Package tenants has the words in which a migration is described: the [Stage] of a tenant, the
// [Member] processes that serve it, and the [Refusal] of a step. Nothing here does any I/O.
package tenants

import (
	"fmt"
	"slices"
	"strings"
)

// Everyone stands for every tenant that the log does not name, and for the whole of a table whose
// keys hold no tenant.
const Everyone = "*"

// Rung is a step of the ladder. Tenants move one rung at a time, so that live proxies are never more
// than one rung apart, and each rung is correct beside its neighbours.
type Rung uint8

// The rungs. Rungs 3 and 5 last only as long as the members take to acknowledge them.
const (
	RungPending    Rung = iota // the source alone
	RungReplicate              // writes are copied to the target, as best can be
	RungVerify                 // each write leaves an intent, on the target or in the journal
	RungStrict                 // each intent is on the target
	RungSwitchRead             // clean rows are read from the target
	RungHandover               // writes respect seals; there is no way back
	RungStopWrite              // writes seal their row and go to the target
	RungFinished               // the target alone
)

// Stage is what an operator calls a rung.
type Stage string

// The stages, in order.
const (
	Pending    Stage = "pending"
	Replicate  Stage = "replicate"
	Verify     Stage = "verify"
	SwitchRead Stage = "switch-read"
	StopWrite  Stage = "stop-write"
	Finished   Stage = "finished"
)

var stageOf = [...]Stage{Pending, Replicate, Verify, Verify, SwitchRead, SwitchRead, StopWrite, Finished}

// Stages lists the stages in order.
func Stages() []Stage { return slices.Compact(slices.Clone(stageOf[:])) }

// Stage returns the last stage that a tenant at r has fully reached.
func (r Rung) Stage() Stage { return stageOf[min(r, RungFinished)] }

// Transient reports whether r lies between two stages.
func (r Rung) Transient() bool { return r == RungStrict || r == RungHandover }

// Rung returns the rung at which a tenant rests in s. It is RungPending for an unknown stage.
func (s Stage) Rung() Rung { return Rung(max(0, slices.Index(stageOf[:], s))) }

// ParseStage returns the stage of that name.
func ParseStage(name string) (Stage, error) {
	if slices.Contains(stageOf[:], Stage(name)) {
		return Stage(name), nil
	}
	var names []string
	for _, s := range Stages() {
		names = append(names, string(s))
	}
	return "", fmt.Errorf("unknown stage %q: the stages are %s", name, strings.Join(names, ", "))
}
