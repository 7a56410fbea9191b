package protocol

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// Every release has stored the layout and the exclusions as fingerprints, which leave nothing out. So a marker
// alone is enough to serve its table. What is read here is checked by making the fingerprints again.

// configOf returns the configuration of a translator for the finished migration id, whose target is outer's source.
func configOf(id log.Identity, outer config.Config) (config.Config, error) {
	cfg := outer
	cfg.Finished = true
	cfg.Name = id.Name
	cfg.Key = ""
	cfg.Layout = config.Layout{}
	_, cfg.Tenant = keys.CutCall(id.Key)
	cfg.Target = outer.Source
	layout, renamed := rename.Cut(id.Layout)
	cfg.Rename = config.Rename{Families: renamed}
	_, errRename := rename.New(renamed)
	var errLayout, errExclude error
	cfg.Shapes, errLayout = parseShapes(layout)
	cfg.Exclude, errExclude = parseExclude(id.Exclude)
	if err := errors.Join(errLayout, errRename, errExclude); err != nil {
		return cfg, fmt.Errorf("%w: the marker of %s cannot be read: %w", config.ErrInvalid, outer.Source.Name(), err)
	}
	if len(cfg.Shapes) == 1 {
		cfg.Key = cfg.Shapes[0].Key
		cfg.Layout = cfg.Shapes[0].Layout
		cfg.Shapes = nil
	}
	return cfg, nil
}

// fingerprint is the part of one that is left to read. After a mistake it reads nothing more.
type fingerprint struct {
	rest string
	bad  bool
}

func (f *fingerprint) skip(text string) (found bool) {
	if !f.bad {
		f.rest, found = strings.CutPrefix(f.rest, text)
	}
	return found
}

// quoted reads lead, and then a string in Go's quotes.
func (f *fingerprint) quoted(lead string) string {
	found := f.skip(lead)
	quoted, err := strconv.QuotedPrefix(f.rest)
	if !found || err != nil {
		f.bad = true
		return ""
	}
	f.rest = f.rest[len(quoted):]
	text, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
	return text
}

// list reads a named list, if that comes next.
func (f *fingerprint) list(name string) (items []string) {
	if !f.skip(" " + name + "=") {
		return nil
	}
	for lead := "["; !f.bad && !f.skip("]"); lead = " " {
		items = append(items, f.quoted(lead))
	}
	return items
}

// word reads up to the next space or semicolon.
func (f *fingerprint) word() string {
	n := strings.IndexAny(f.rest+" ", " ;")
	word := f.rest[:n]
	f.rest = f.rest[n:]
	return word
}

// shape reads `KIND "SOURCE KEY" -> "TARGET KEY" "OPTION"="VALUE"...`.
func (f *fingerprint) shape() (s config.Shape) {
	s.Layout.Kind = f.word()
	s.Key = f.quoted(" ")
	s.Layout.Key = f.quoted(" -> ")
	for strings.HasPrefix(f.rest, ` "`) && !f.bad {
		if s.Layout.Options == nil {
			s.Layout.Options = map[string]string{}
		}
		name := f.quoted(" ")
		s.Layout.Options[name] = f.quoted("=")
	}
	return s
}

// parseShapes reads one shape, or `shapes: SHAPE version N; SHAPE version N...`.
func parseShapes(text string) ([]config.Shape, error) {
	f := fingerprint{rest: text}
	several := f.skip("shapes: ")
	shapes := []config.Shape{f.shape()}
	for several && f.skip(" version ") && f.word() != "" && f.skip("; ") {
		shapes = append(shapes, f.shape())
	}
	if f.bad || f.rest != "" {
		return nil, fmt.Errorf("layout %q is malformed, or of a later release", text)
	}
	return shapes, nil
}

// parseExclude reads `v1 families=[...] columns=[...] keys=[...] before=TIME`, of which any part may be missing.
func parseExclude(text string) (e config.Exclude, err error) {
	f := fingerprint{rest: text}
	f.skip("v1")
	e.Families = f.list("families")
	e.Columns = f.list("columns")
	e.Keys = f.list("keys")
	if f.skip(" before=") {
		e.Before, err = time.Parse(time.RFC3339Nano, f.rest)
		f.rest = ""
	}
	if err != nil || f.bad || f.rest != "" {
		return e, fmt.Errorf("exclusions %q are malformed, or of a later release", text)
	}
	return e, nil
}
