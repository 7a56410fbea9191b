package dualwrite

import (
	"context"
	"path"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// The services of Bigtable's admin endpoint.
const (
	tableAdmin    = "/google.bigtable.admin.v2.BigtableTableAdmin/"
	instanceAdmin = "/google.bigtable.admin.v2.BigtableInstanceAdmin/"
	operations    = "/google.longrunning.Operations/"
)

func isAdmin(method string) bool {
	return strings.HasPrefix(method, tableAdmin) || strings.HasPrefix(method, instanceAdmin) ||
		strings.HasPrefix(method, operations)
}

// serveAdmin answers for the application's table, refuses what would harm a migration, and passes on the rest.
func (p *Proxy) serveAdmin(ctx context.Context, method string, req, reply proto.Message) error {
	answer, err := p.answerAdmin(ctx, method, req)
	if err != nil {
		return err
	}
	if answer != nil {
		proto.Merge(reply, answer)
		return nil
	}
	if err := p.forbid(method, req); err != nil {
		return p.unlessUnchanged(ctx, method, req, reply, err)
	}
	err = p.invokeAdmin(ctx, method, req, reply)
	_, resource := resourceOf(req)
	if status.Code(err) == codes.NotFound && p.byTable[resource] != nil && strings.HasPrefix(path.Base(method), "List") {
		return nil // the table's views and schema bundles went with the source
	}
	return err
}

// answerAdmin returns nil for a request that the proxy does not answer itself.
func (p *Proxy) answerAdmin(ctx context.Context, method string, req proto.Message) (proto.Message, error) {
	if list, ok := req.(*adminpb.ListTablesRequest); ok && p.hasTablesIn(list.Parent) {
		return p.listTables(ctx, list)
	}
	name, creates := tableCreatedBy(req)
	if !creates {
		_, name = resourceOf(req)
	}
	e := p.byTable[name]
	switch {
	case e == nil || !strings.HasPrefix(method, tableAdmin):
		return nil, nil
	case creates:
		return nil, status.Errorf(codes.AlreadyExists, "btmigrate: table %q already exists", name)
	}
	return appTable{proxy: p, e: e, name: name}.answer(ctx, method, req)
}

// tableCreatedBy returns the full name of the table that req would bring into being.
func tableCreatedBy(req proto.Message) (name string, creates bool) {
	switch req := req.(type) {
	case *adminpb.UndeleteTableRequest:
		return req.Name, true
	case interface {
		GetParent() string
		GetTableId() string
	}:
		return req.GetParent() + "/tables/" + req.GetTableId(), true
	}
	return "", false
}

// invokeAdmin sends a request to Bigtable as it is.
func (p *Proxy) invokeAdmin(ctx context.Context, method string, req, reply proto.Message) error {
	field, resource := resourceOf(req)
	conn, err := p.adminConn(ctx, p.placeOf(resource))
	if err != nil {
		return err
	}
	return conn.Invoke(bt.AdminContext(ctx, field, resource), method, req, reply)
}

// policyOf reads the IAM policy of a resource of service.
func (p *Proxy) policyOf(ctx context.Context, service, resource string) (*iampb.Policy, error) {
	const withConditions = 3
	req := &iampb.GetIamPolicyRequest{
		Resource: resource, Options: &iampb.GetPolicyOptions{RequestedPolicyVersion: withConditions},
	}
	policy := &iampb.Policy{}
	return policy, p.invokeAdmin(ctx, service+"GetIamPolicy", req, policy)
}

// placeOf returns the configured table whose connection leads to a resource: the table itself, one in its instance,
// or else the first source.
func (p *Proxy) placeOf(resource string) config.Table {
	resource = subjectOf(resource)
	var places []config.Table
	for _, e := range p.engines {
		places = append(places, e.cfg.Source, e.cfg.Target, e.cfg.Control, e.cfg.Journal())
	}
	i := slices.IndexFunc(places, func(t config.Table) bool { return t.Name() == first(resource, 6) })
	if i < 0 {
		i = slices.IndexFunc(places, func(t config.Table) bool { return t.InstanceName() == first(resource, 4) })
	}
	return places[max(0, i)]
}

// subjectOf returns a name that starts with that of the resource which an operation is about.
func subjectOf(resource string) string { return strings.TrimPrefix(resource, "operations/") }

// adminConn dials the admin API when it is first needed, as most proxies never use it.
func (p *Proxy) adminConn(ctx context.Context, place config.Table) (grpc.ClientConnInterface, error) {
	p.mu.Lock()
	conn := p.admin[place]
	p.mu.Unlock()
	if conn != nil {
		return conn, nil
	}
	owner := slices.IndexFunc(p.engines, func(e *engine) bool {
		return place == e.cfg.Source || slices.Contains(e.ownTables(), place)
	})
	conn, err := bt.Dial(ctx, p.engines[max(0, owner)].cfg, place, bt.Admin)
	if err != nil {
		return nil, err
	}
	if err := p.own(conn.Close); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.admin[place] = conn
	return conn, nil
}
