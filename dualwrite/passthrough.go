package dualwrite

import (
	"context"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

func (p *Proxy) passUnary(ctx context.Context, method string, req, reply proto.Message) error {
	if isAdmin(method) {
		return bt.Status(p.serveAdmin(ctx, method, req, reply))
	}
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

// pass checks that a data request cannot reach a migrating table's rows behind the proxy, and returns
// where to send it, with its metadata rebuilt.
func (p *Proxy) pass(
	ctx context.Context, method string, req proto.Message,
) (context.Context, grpc.ClientConnInterface, error) {
	if err := p.forbid(method, req); err != nil {
		return nil, nil, err
	}
	field, resource := resourceOf(req)
	e := p.engineIn(resource)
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
	"table.name", "authorized_view.name", "backup.name", "schema_bundle.name", "instance.name", "cluster.name",
	"app_profile.name", "logical_view.name", "materialized_view.name", "memory_layer.name",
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
