package log

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// Timing is [config.Timing] as the log stores it.
type Timing struct {
	Poll         time.Duration `json:"poll"`
	Lease        time.Duration `json:"lease"`
	WriteTimeout time.Duration `json:"write_timeout"`
	Grace        time.Duration `json:"grace"`
	MaxStale     time.Duration `json:"max_stale"`
}

// longer returns the longer of each value.
func (t Timing) longer(o Timing) Timing {
	return Timing{
		Poll: max(t.Poll, o.Poll), Lease: max(t.Lease, o.Lease), WriteTimeout: max(t.WriteTimeout, o.WriteTimeout),
		Grace: max(t.Grace, o.Grace), MaxStale: max(t.MaxStale, o.MaxStale),
	}
}

// stricter returns timings that are correct beside both. Grace is the one value that is not a limit on
// oneself but a wait for others, so it is the longer.
func (t Timing) stricter(o Timing) Timing {
	return Timing{
		Poll: min(t.Poll, o.Poll), Lease: min(t.Lease, o.Lease), WriteTimeout: min(t.WriteTimeout, o.WriteTimeout),
		Grace: max(t.Grace, o.Grace), MaxStale: min(t.MaxStale, o.MaxStale),
	}
}

// Timings is what the log says of the protocol's clocks.
//
// A process limits itself by [Timings.Own], and waits for others by [Timings.Bound]. A change takes two
// entries. The first shortens what is to be shorter, and lengthens only the bound, so that the target can
// be told of it. The second lets the longer values be used, and says until when the old ones may be.
type Timings struct {
	// InUse is what a process goes by once it has read this far.
	InUse Timing `json:"in_use"`
	// Asked holds each set that has been asked for, from the migration's first to the latest.
	Asked []Timing `json:"asked"`
	// Changing is set between the two entries. Limit then covers the old values and the new.
	Changing bool   `json:"changing,omitempty"`
	Limit    Timing `json:"limit"`
	// Former covers the values that may be in use until FormerUntil, though a change has ended.
	Former      Timing    `json:"former,omitzero"`
	FormerUntil time.Time `json:"former_until,omitzero"`
}

// Timing returns the timings that the migration began with.
func (id Identity) Timing() Timing {
	return Timing{Poll: id.Poll, Lease: id.Lease, WriteTimeout: id.WriteTimeout, Grace: id.Grace, MaxStale: id.MaxStale}
}

func firstTimings(id Identity) Timings {
	return Timings{InUse: id.Timing(), Asked: []Timing{id.Timing()}, Limit: id.Timing()}
}

// Own returns the timings by which a process limits its own lease and requests.
func (t *Timings) Own() config.Timing { return config.Timing(t.InUse) }

// Bound returns timings that no process can exceed at now, however little of the log it has read.
func (t *Timings) Bound(now time.Time) config.Timing {
	if now.After(t.FormerUntil) {
		return config.Timing(t.Limit)
	}
	return config.Timing(t.Limit.longer(t.Former))
}

// Longest returns timings that no process has ever exceeded.
func (t *Timings) Longest() config.Timing {
	var longest Timing
	for _, asked := range t.Asked {
		longest = longest.longer(asked)
	}
	return config.Timing(longest)
}

// Wanted returns the timings that were last asked for.
func (t *Timings) Wanted() config.Timing { return config.Timing(t.Asked[len(t.Asked)-1]) }

// EverAsked reports whether the migration has, or once had, these timings.
func (t *Timings) EverAsked(timing config.Timing) bool {
	return slices.Contains(t.Asked, Timing(timing))
}

// retime applies an entry of kind [KindTiming].
func (s *State) retime(e *Entry) error {
	if e.Timing == nil {
		return errors.New("it has no timings")
	}
	t := &s.Timings
	s.TimingSeq = e.Seq
	if e.Changing {
		t.Asked = append(slices.Clip(t.Asked), *e.Timing)
		t.InUse = t.InUse.stricter(*e.Timing)
		t.Limit = t.Limit.longer(*e.Timing)
		t.Changing = true
		return nil
	}
	if !t.Changing || Timing(t.Wanted()) != *e.Timing {
		return errors.New("it ends a change of timings that has not begun")
	}
	t.Former = Timing(t.Bound(e.Time))
	if e.Until.After(t.FormerUntil) {
		t.FormerUntil = e.Until
	}
	t.InUse = *e.Timing
	t.Limit = *e.Timing
	t.Changing = false
	return nil
}

// AllTimings returns the timings as of the snapshot.
func (s *Snapshot) AllTimings() Timings {
	if s.Timings == nil {
		return firstTimings(s.Identity)
	}
	return *s.Timings
}

// DescribeChange lists the settings that differ, as in "timing.lease from 30s to 1m0s".
func DescribeChange(from, to config.Timing) string {
	var changes []string
	for _, setting := range []struct {
		name     string
		from, to time.Duration
	}{
		{"poll", from.Poll, to.Poll},
		{"lease", from.Lease, to.Lease},
		{"write_timeout", from.WriteTimeout, to.WriteTimeout},
		{"grace", from.Grace, to.Grace},
		{"max_stale", from.MaxStale, to.MaxStale},
	} {
		if setting.from != setting.to {
			changes = append(changes, fmt.Sprintf("timing.%s from %v to %v", setting.name, setting.from, setting.to))
		}
	}
	return strings.Join(changes, ", ")
}
