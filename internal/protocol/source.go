package protocol

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/keys"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/internal/protocol/marks"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/protocol/tables"
	"github.com/btmigrate/btmigrate/internal/protocol/translator"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// The source may be the target of a finished migration. It is then reached through that one's layout, and the
// rest of the code need not know. Init asks the table, and records the answer in the log for everyone else.

// Origin is the finished migration through whose layout the source is read.
type Origin struct {
	*marks.Definition
	// Config is that of its translators.
	Config config.Config
}

// Source is what the application sees of the source.
type Source struct {
	Schema row.Schema
	// Origin is nil for a plain table.
	Origin *Origin
}

// Formerly lists the full names that the application may use for the table besides the source's.
func (m *Migration) Formerly() []string { return m.formerly }

// ServeApplication precedes a proxy's first use of [Migration.Tables]. It reads the log, and fails if that names
// a layout for the source that this program lacks.
func (m *Migration) ServeApplication(ctx context.Context) error {
	m.forApplication = true
	if m.Tables.Control == nil {
		return nil
	}
	m.Tables.Control.Accept(control.AlsoFormer)
	state, err := m.Tables.Control.State(ctx)
	if err != nil {
		return err
	}
	m.adoptSource(state.Identity)
	if m.source == nil || state.Finished() {
		return nil
	}
	ctx, cancel := m.Tables.Promptly(ctx)
	defer cancel()
	if _, err := m.source.Table(ctx); errors.As(err, new(unusable)) {
		return fmt.Errorf("%w: %s", config.ErrInvalid, bt.Message(err))
	}
	return nil // a proxy starts while the source is down
}

// adoptSource decides, once and for all, how the source is reached.
func (m *Migration) adoptSource(id log.Identity) {
	m.adopting.Do(func() {
		m.formerly = strings.Fields(id.Formerly)
		if id.Through != "" {
			m.source = translator.NewConn(m.openSource)
			m.Tables.ReadThrough(m.source)
		}
	})
}

// unusable is the refusal of a request, because the source cannot be served however often that is tried.
type unusable struct{ error }

func (u unusable) Unwrap() error { return u.error }

func (m *Migration) openSource(ctx context.Context) (*translator.Table, error) {
	t, err := m.translateSource(ctx)
	if errors.Is(err, config.ErrInvalid) {
		return nil, unusable{bt.Refusal(err)}
	}
	return t, err
}

func (m *Migration) translateSource(ctx context.Context) (*translator.Table, error) {
	definition, err := marks.LoadDefinition(ctx, m.Tables.Stored, m.Config.LiveTiming().WriteTimeout)
	if err != nil {
		return nil, err
	}
	origin, err := m.originOf(definition)
	if err != nil {
		return nil, err
	}
	innerMapper, err := mapper.New(origin.Config)
	if err != nil {
		return nil, err
	}
	inner := assemble(m.Tables.OfSource(origin.Config), innerMapper)
	_, state, err := inner.LoadFinished(ctx)
	if err != nil {
		return nil, err
	}
	role := follow.ForOwner
	if m.forApplication {
		role = follow.ForSuccessor(m.Config.Name)
	}
	member, err := inner.follow(ctx, state, role)
	if err != nil {
		inner.Follower.Close(ctx)
		return nil, err
	}
	return &translator.Table{
		Stored: inner.Tables.Target, State: state, Mapper: inner.Mapper, Reader: inner.Reader,
		Writer: inner.NewWriter(member), Follower: inner.Follower, ForApplication: m.forApplication,
	}, nil
}

func (m *Migration) originOf(definition *marks.Definition) (*Origin, error) {
	source := m.Config.Source.Name()
	switch {
	case definition == nil:
		return nil, fmt.Errorf("%w: the source %s has lost the marker that says how to read it; restore its row %q",
			config.ErrInvalid, source, meta.MarkerKey)
	case !definition.Finished():
		return nil, fmt.Errorf("%w: the source %s is the target of migration %q, which has to finish first",
			config.ErrInvalid, source, definition.Marker.Identity.Name)
	}
	cfg, err := configOf(definition.Marker.Identity, m.Config)
	if err != nil {
		return nil, err
	}
	cfg.Metrics = metrics.Discard{}
	_, errTenants := tenants.ResolverOf(cfg)
	if _, err = cfg.Mapping(); err != nil || errTenants != nil {
		return nil, fmt.Errorf("the source %s is stored in a layout that this program cannot read: %w",
			source, errors.Join(err, errTenants))
	}
	return &Origin{Definition: definition, Config: cfg}, nil
}

// DescribeSource returns what the application sees of the source, which the admin API has described as table. From
// then on [Migration.Tables] reads it that way. id is nil before init.
func (m *Migration) DescribeSource(ctx context.Context, table *adminpb.Table, id *log.Identity) (Source, error) {
	stored, err := bt.SchemaOf(table)
	if err != nil {
		return Source{}, err
	}
	source := Source{Schema: stored}
	var definition *marks.Definition
	if stored.Family(meta.Family) != nil {
		if definition, err = marks.LoadDefinition(ctx, m.Tables.Stored, m.Config.LiveTiming().WriteTimeout); err != nil {
			return Source{}, err
		}
	}
	if definition != nil || (id != nil && id.Through != "") {
		if source, err = m.describeFinished(definition, stored, id); err != nil {
			return Source{}, err
		}
	}
	switch {
	case id != nil:
		m.adoptSource(*id)
	case source.Origin != nil:
		m.adoptSource(log.Identity{Through: source.Origin.Config.LayoutKind()})
	default:
		m.adoptSource(log.Identity{})
	}
	return source, nil
}

func (m *Migration) describeFinished(
	definition *marks.Definition, stored row.Schema, id *log.Identity,
) (Source, error) {
	origin, err := m.originOf(definition)
	if err != nil {
		return Source{}, err
	}
	mapping, err := origin.Config.Mapping()
	if err != nil {
		return Source{}, err
	}
	if !mapping.Native() {
		return Source{Schema: definition.Revision.Families.Schema, Origin: origin}, nil
	}
	stored.Families = slices.DeleteFunc(stored.Families, func(f row.Family) bool { return f.Name == meta.Family })
	through, err := origin.isReadThrough(m.Config, id)
	if err != nil {
		return Source{}, err
	}
	if !through {
		return Source{Schema: stored}, nil
	}
	stored = rename.Schema(stored, origin.Config.Rename.Map().Shown)
	// The application may name an excluded family, which the table never got.
	for _, name := range origin.Config.Exclude.Families {
		if stored.Family(name) == nil {
			stored.Families = append(stored.Families, row.Family{Name: name})
		}
	}
	slices.SortFunc(stored.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	return Source{Schema: stored, Origin: origin}, nil
}

// isReadThrough reports whether a copy is read through its layout. id is nil before init. Processes decide that
// once, so an amendment of the key cannot change it.
func (o *Origin) isReadThrough(cfg config.Config, id *log.Identity) (bool, error) {
	if id == nil {
		return o.usesApplicationKeys(cfg)
	}
	settled := id.Through != ""
	mine, _, err := control.Identify(cfg)
	if err != nil || mine.Key == id.Key {
		return settled, err
	}
	through, err := o.usesApplicationKeys(cfg)
	if err == nil && through != settled {
		err = fmt.Errorf("%w: the source %s holds the keys %q as %q, and the migration cannot change from one kind to "+
			"the other: run `%s` until it is complete, and begin again",
			config.ErrInvalid, cfg.Source.Name(), o.Config.Key, o.Config.Layout.Key, suggest.Abort.Line(cfg))
	}
	return settled, err
}

// usesApplicationKeys says which keys cfg means. A copy under new keys has two kinds of user: those with a
// translator, and those who have taken up the stored keys. A guess would send every request to the wrong row.
func (o *Origin) usesApplicationKeys(cfg config.Config) (bool, error) {
	if len(o.Config.Shapes) > 0 || len(cfg.Shapes) > 0 {
		return o.sharesAShape(cfg)
	}
	asked, errAsked := keys.Parse(cfg.Key)
	stored, errStored := keys.Parse(o.Config.Layout.Key)
	if err := errors.Join(errAsked, errStored); err != nil {
		return false, err
	}
	if asked.String() == o.Config.Key || stored.String() == o.Config.Key {
		return true, nil
	}
	spells := func(a, s keys.Part) bool {
		return s.IsSalt() || ((s.Reversed || a.Name == s.Name) && a.After == s.After)
	}
	if slices.EqualFunc(asked.Parts(), stored.Parts(), spells) {
		return false, nil
	}
	return false, fmt.Errorf("%w: the source %s holds the keys %q as %q. Give the former as `key` if the "+
		"application has a translator; if it uses the stored keys, give the latter, "+
		"with a plain field for a salt, and one of another name for a reversed field",
		config.ErrInvalid, cfg.Source.Name(), o.Config.Key, o.Config.Layout.Key)
}

// sharesAShape is [Origin.usesApplicationKeys] where either side has several shapes.
func (o *Origin) sharesAShape(cfg config.Config) (bool, error) {
	var asked []string
	for _, shape := range cfg.AllShapes() {
		template, err := keys.Parse(shape.Key)
		if err != nil {
			return false, err
		}
		asked = append(asked, template.String())
	}
	for _, shape := range o.Config.AllShapes() {
		if shape.Layout.Key != shape.Key && !slices.Contains(asked, shape.Key) {
			return false, fmt.Errorf("%w: the source %s holds the keys %q as %q, and is read through that layout: "+
				"give the former as one of `shapes`", config.ErrInvalid, cfg.Source.Name(), shape.Key, shape.Layout.Key)
		}
	}
	return true, nil
}

// ReadSource is [Migration.DescribeSource] for a process that may have no log, and has not read the source's schema.
func (m *Migration) ReadSource(ctx context.Context) (_ Source, err error) {
	admin, err := bt.OpenAdmin(ctx, m.Config, m.Config.Source)
	if err != nil {
		return Source{}, err
	}
	defer func() { err = errors.Join(err, admin.Close()) }()
	table, err := admin.Describe(ctx)
	if err != nil {
		return Source{}, err
	}
	if table.ColumnFamilies[meta.Family] == nil || m.Tables.Control == nil {
		return m.DescribeSource(ctx, table, nil)
	}
	state, err := m.Tables.Control.State(ctx)
	switch {
	case errors.Is(err, control.ErrNoLog):
		return m.DescribeSource(ctx, table, nil)
	case err != nil:
		return Source{}, err
	}
	return m.DescribeSource(ctx, table, &state.Identity)
}

// OpenSource returns the source of cfg, which must be resolved, as a job reads it, and what hangs up.
func OpenSource(ctx context.Context, cfg config.Config) (*bt.Table, func() error, error) {
	m, err := Open(ctx, cfg, tables.Batch)
	if err != nil {
		return nil, nil, err
	}
	hangUp := func() error { return m.Close(context.WithoutCancel(ctx)) }
	if _, err = m.Load(ctx); errors.Is(err, control.ErrNoLog) || errors.Is(err, ErrTranslator) {
		_, err = m.ReadSource(ctx)
	}
	if err != nil {
		return nil, nil, errors.Join(err, hangUp())
	}
	return m.Tables.Source, hangUp, nil
}
