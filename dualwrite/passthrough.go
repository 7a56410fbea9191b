package dualwrite

import (
	"context"
	"path"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

const adminService = "/google.bigtable.admin.v2.BigtableTableAdmin/"

func errUnroutable(method string, e *engine) error {
	return status.Errorf(codes.FailedPrecondition,
		"btmigrate: %s cannot be served for table %q while migration %q routes its rows, "+
			"as it would miss the rows in the target",
		path.Base(method), e.cfg.Source.Table, e.cfg.Name)
}

func (p *Proxy) passUnary(ctx context.Context, method string, req, reply proto.Message) error {
	if ping, ok := req.(*pb.PingAndWarmRequest); ok {
		if e := p.engineIn(ping.Name); e.cfg.Source.InstanceName() == ping.Name {
			return bt.Status(e.ping(ctx, ping))
		}
	}
	ctx, conn, err := p.pass(ctx, method, req)
	if err != nil {
		return err
	}
	return conn.Invoke(ctx, method, req, reply)
}

func (p *Proxy) passStream(ctx context.Context, method string, req proto.Message) (replies, error) {
	ctx, conn, err := p.pass(ctx, method, req)
	if err != nil {
		return nil, err
	}
	return openRelay(ctx, conn, method, req)
}

// pass checks that a request cannot reach a migrating table's rows behind the proxy, and returns
// where to send it, with its metadata rebuilt.
func (p *Proxy) pass(
	ctx context.Context, method string, req proto.Message,
) (context.Context, grpc.ClientConnInterface, error) {
	field, resource := resourceOf(req)
	for name, e := range p.byTable {
		if err := e.forbid(tableNamed(name), method, req, resource); err != nil {
			return nil, nil, err
		}
	}
	e := p.engineIn(resource)
	if strings.HasPrefix(method, adminService) {
		conn, err := p.adminConn(ctx, e)
		return bt.AdminContext(ctx, field, resource), conn, bt.Status(err)
	}
	var profile string
	if with, ok := req.(interface{ GetAppProfileId() string }); ok {
		profile = with.GetAppProfileId()
	}
	// The service routes a view by its table, and whatever else has no table by its instance.
	md := bt.Headers("name", first(resource, 4), profile)
	if field == "table_name" || field == "authorized_view_name" {
		md = bt.Headers("table_name", first(resource, 6), profile)
	}
	conn := e.tables.Stored.Conn()
	if first(resource, 6) == e.cfg.Target.Name() {
		conn = e.tables.Target.Conn()
	}
	return metadata.NewOutgoingContext(ctx, md), conn, nil
}

var resourceFields = []string{
	"table_name", "authorized_view_name", "materialized_view_name", "instance_name", "name", "parent", "resource",
	"table.name", "authorized_view.name", "backup.name", "schema_bundle.name",
}

// resourceOf returns the resource that a request names, and the field that names it.
func resourceOf(req proto.Message) (field, resource string) {
	for _, field := range resourceFields {
		msg, name := req.ProtoReflect(), field
		if outer, inner, nested := strings.Cut(field, "."); nested {
			f := msg.Descriptor().Fields().ByName(protoreflect.Name(outer))
			if f == nil || f.Message() == nil {
				continue
			}
			msg = msg.Get(f).Message()
			name = inner
		}
		if f := msg.Descriptor().Fields().ByName(protoreflect.Name(name)); f != nil && msg.Has(f) {
			return field, msg.Get(f).String()
		}
	}
	return "name", ""
}

// first returns the first n segments of a resource name.
func first(resource string, n int) string {
	for i := range len(resource) {
		if resource[i] == '/' {
			n--
			if n == 0 {
				return resource[:i]
			}
		}
	}
	return resource
}

// engineIn returns an engine whose source is in the resource's instance, or else the first.
func (p *Proxy) engineIn(resource string) *engine {
	instance := first(resource, 4)
	i := slices.IndexFunc(p.engines, func(e *engine) bool { return e.cfg.Source.InstanceName() == instance })
	return p.engines[max(0, i)]
}

// names lists the full names by which the application may ask for the table.
func (e *engine) names() []string {
	return append([]string{e.cfg.Source.Name()}, e.migration.Formerly()...)
}

// tableNamed is the inverse of [config.Table.Name].
func tableNamed(name string) config.Table {
	parts := append(strings.Split(name, "/"), make([]string, 6)...)
	return config.Table{Project: parts[1], Instance: parts[3], Table: parts[5]}
}

// forbid returns why a request that the proxy does not route must not pass, or nil. source is one of
// the names of the migration's table.
func (e *engine) forbid(source config.Table, method string, req proto.Message, resource string) error {
	cfg := e.cfg
	parts := strings.Split(resource, "/") // projects/P/instances/I/tables/T/...
	if sql, ok := req.(interface{ GetQuery() string }); ok && len(parts) >= 4 &&
		parts[3] == source.Instance && bt.Mentions(sql.GetQuery(), source.Table) {
		return errUnroutable("SQL", e)
	}
	if len(parts) < 6 || parts[4] != "tables" {
		return nil
	}
	is := func(t config.Table) bool {
		return parts[3] == t.Instance && parts[5] == t.Table && parts[1] == t.Project
	}
	name := path.Base(method)
	switch admin := strings.HasPrefix(method, adminService); {
	case admin && (strings.HasPrefix(name, "Get") || strings.HasPrefix(name, "List") ||
		strings.Contains(name, "Consistency")):
	case admin && slices.ContainsFunc([]config.Table{source, cfg.Target, cfg.Control, cfg.Journal()}, is):
		return status.Errorf(codes.FailedPrecondition, "btmigrate: %s is refused for table %q, which belongs to migration %q",
			name, parts[5], cfg.Name)
	case is(source):
		return errUnroutable(name+" through a view", e)
	case parts[3] == source.Instance && parts[5] == source.Table && isAlias(parts[1], source.Project):
		return status.Errorf(codes.FailedPrecondition,
			"btmigrate: the request names project %q, which may be another name for the %q of migration %q: use the latter",
			parts[1], source.Project, cfg.Name)
	}
	return nil
}

// isAlias reports whether two names may be a project's id and its number.
func isAlias(a, b string) bool {
	isNumber := func(s string) bool { return strings.Trim(s, "0123456789") == "" }
	return isNumber(a) != isNumber(b)
}

// adminConn dials the admin API when it is first needed, as most proxies never use it.
func (p *Proxy) adminConn(ctx context.Context, e *engine) (grpc.ClientConnInterface, error) {
	p.mu.Lock()
	conn := p.admin[e]
	p.mu.Unlock()
	if conn != nil {
		return conn, nil
	}
	conn, err := bt.Dial(ctx, e.cfg, e.cfg.Source, bt.Admin)
	if err != nil {
		return nil, err
	}
	if err := p.own(conn.Close); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.admin[e] = conn
	return conn, nil
}
