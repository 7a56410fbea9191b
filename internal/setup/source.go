package setup

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// A migration whose source is a finished table inherits what the application has come to rely on: the names that it
// asks for, the data that is discarded, and the tenants that are refused.

// mostUnordered bounds a source whose layout has no order for its rows, as each scan of it reads all of it.
const mostUnordered = 1 << 30

// knownIdentity returns the identity of a migration that has begun, or nil.
func (lt *liveTables) knownIdentity() *log.Identity {
	switch {
	case lt.state != nil:
		return &lt.state.Identity
	case lt.marker != nil:
		return &lt.marker.Identity
	}
	return nil
}

// inherit gives a new migration's identity what it takes from its source.
func (lt *liveTables) inherit(ctx context.Context, id *log.Identity) error {
	if lt.origin == nil {
		names, err := claim.Claims{Config: lt.cfg}.NamesOf(ctx, lt.cfg.Source)
		id.Formerly = strings.Join(names, " ")
		return err
	}
	earlier := lt.origin.Marker.Identity
	id.Through = lt.origin.Config.LayoutKind()
	id.Formerly = strings.TrimSpace(earlier.Formerly + " " + earlier.Source)
	return nil
}

// checkInherited refuses a file that would store what the source's translators discard. The two tables would then
// make different things of one write.
func (lt *liveTables) checkInherited() error {
	if lt.origin == nil {
		return nil
	}
	earlier, rules := lt.origin.Config.Exclude, lt.m.Mapper.Rules
	var lacks []string
	for _, family := range earlier.Families {
		if !rules.Family(family) {
			lacks = append(lacks, fmt.Sprintf("families: %q", family))
		}
	}
	for _, column := range earlier.Columns {
		if family, qualifier, _ := strings.Cut(column, ":"); !rules.Column(family, []byte(qualifier)) {
			lacks = append(lacks, fmt.Sprintf("columns: %q", column))
		}
	}
	for _, key := range earlier.Keys {
		same := func(own string) bool {
			template, err := keys.Parse(own)
			return err == nil && template.String() == key
		}
		if !slices.ContainsFunc(lt.cfg.Exclude.Keys, same) {
			lacks = append(lacks, fmt.Sprintf("keys: %q", key))
		}
	}
	if earlier.Before.After(lt.cfg.Exclude.Before) {
		lacks = append(lacks, "before: "+earlier.Before.Format(time.RFC3339Nano))
	}
	if len(lacks) == 0 {
		return nil
	}
	return fmt.Errorf("%w: the source discards what migration %q excluded, so `exclude` must have it too (%s)",
		config.ErrInvalid, lt.origin.Config.Name, strings.Join(lacks, "; "))
}

// refuseUnordered refuses to begin with a source that jobs could not scan in any reasonable time.
func (lt *liveTables) refuseUnordered(ctx context.Context) error {
	mapping, err := lt.origin.Config.Mapping()
	if err != nil {
		return err
	}
	_, unordered := mapping.Cover(row.Range{})
	if unordered == nil {
		return nil
	}
	samples, err := bt.Retry(ctx, 6*lt.cfg.LiveTiming().WriteTimeout, lt.m.Tables.Stored.Samples)
	if err != nil || len(samples) == 0 || samples[len(samples)-1].Offset <= mostUnordered {
		return err
	}
	return &tenants.Refusal{
		Gate: "source",
		Reason: fmt.Sprintf("each scan of a job would read all %s of the source, and the limit for that is %s: %v",
			humanize.IBytes(uint64(samples[len(samples)-1].Offset)), humanize.IBytes(mostUnordered), unordered),
		Next: "if it is a copy, have the application use the stored keys, and give those as `key`",
	}
}

// originActions returns what is left to do about a source that is a finished table.
func (lt *liveTables) originActions(ctx context.Context) (actions []action, err error) {
	if lt.origin == nil || (lt.state != nil && lt.state.Finished()) {
		return nil, nil
	}
	if lt.knownIdentity() == nil {
		if err := lt.refuseUnordered(ctx); err != nil {
			return nil, err
		}
	}
	if skipped := lt.unskipped(lt.state); len(skipped) > 0 {
		what := fmt.Sprintf("skip %s, as migration %q did", text.Some(skipped), lt.origin.Config.Name)
		actions = append(actions, action{what: what, do: lt.skipAgain})
	}
	if successor := lt.origin.Revision.Successor; successor == nil || successor.Name != lt.cfg.Name {
		what := fmt.Sprintf("read %s through its layout (%s), also for requests that name %s, and tell its translators",
			lt.cfg.Source.Table, lt.origin.Config.LayoutKind(), path.Base(lt.origin.Marker.Identity.Source))
		announce := func(ctx context.Context) error {
			_, err := lt.succeed(ctx)
			return err
		}
		actions = append(actions, action{what: what, do: announce})
	}
	return actions, nil
}

// unskipped lists the tenants that the source refuses and state, which may be nil, does not name.
func (lt *liveTables) unskipped(state *log.State) []string {
	return slices.DeleteFunc(slices.Clone(lt.origin.Snapshot.Skipped), func(name string) bool {
		return lt.m.Mapper.Tenants.Check(name) != nil || (state != nil && state.LoggedAs(name) == name)
	})
}

func (lt *liveTables) skipAgain(ctx context.Context) error {
	_, err := lt.control.Update(ctx, func(state *log.State) (*log.Entry, error) {
		names := lt.unskipped(state)
		if len(names) == 0 {
			return nil, nil
		}
		return &log.Entry{Kind: log.KindSkip, Tenants: names, Reason: "skipped by " + lt.origin.Config.Name}, nil
	})
	return err
}
