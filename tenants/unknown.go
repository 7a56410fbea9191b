package tenants

import (
	"fmt"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// UnknownTenant is a name that neither the log nor the stored list has, and that the source was not seen to have.
type UnknownTenant struct {
	Name string
	// Unchecked means that the source could not be asked in passing, so it may be a tenant after all.
	Unchecked bool
	// Near is a known tenant that may have been meant, or empty.
	Near string
}

// Plausible reports whether nothing speaks against the name, either.
func (u UnknownTenant) Plausible() bool { return u.Unchecked && u.Near == "" }

// String names the tenant, and the one that may have been meant.
func (u UnknownTenant) String() string {
	if u.Near == "" {
		return text.Show(u.Name)
	}
	return fmt.Sprintf("%s (did you mean %s?)", text.Show(u.Name), text.Show(u.Near))
}

// UnknownError reports names that nothing knows. It wraps [config.ErrInvalid]. A rollback, hold, release
// or skip returns it after it has dealt with the other names, so that a slip neither passes for success nor
// holds up the real tenants.
//
// An unchecked name may be a tenant that follows "*", so it is taken as typed. It is an error only if that
// changed nothing, or if a known tenant has a near name.
type UnknownError struct {
	Unknown []UnknownTenant
}

// Error implements error.
func (e *UnknownError) Error() string {
	const most = 5
	var shown []string
	for _, u := range e.Unknown[:min(len(e.Unknown), most)] {
		shown = append(shown, u.String())
	}
	list := strings.Join(shown, ", ")
	if more := len(e.Unknown) - most; more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	source := "the source has no row of it"
	if slices.ContainsFunc(e.Unknown, func(u UnknownTenant) bool { return u.Unchecked }) {
		source = "the source could not be asked in passing, so it was taken as typed"
	}
	return fmt.Sprintf("unknown tenant %s: it is not in the log or the stored list, and %s", list, source)
}

// Unwrap returns [config.ErrInvalid].
func (e *UnknownError) Unwrap() error { return config.ErrInvalid }

// Names returns the unknown names.
func (e *UnknownError) Names() []string {
	names := make([]string, len(e.Unknown))
	for i, u := range e.Unknown {
		names[i] = u.Name
	}
	return names
}
