package dualwrite

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"cloud.google.com/go/iam/apiv1/iampb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Applications make sure of their table when they start: they create its families, and set its rules and policy.
// The proxy lets none of that change. But a request that would change nothing gets the answer that Bigtable would
// give, and is never sent, so it cannot undo a change that is made meanwhile.

type modification = adminpb.ModifyColumnFamiliesRequest_Modification

func (t appTable) modifyFamilies(ctx context.Context, req *adminpb.ModifyColumnFamiliesRequest) (proto.Message, error) {
	if len(req.Modifications) == 0 {
		return nil, status.Error(codes.InvalidArgument, "btmigrate: the request has no modifications")
	}
	table, err := t.describe(ctx, adminpb.Table_SCHEMA_VIEW)
	if err != nil {
		return nil, err
	}
	families := map[string]*adminpb.ColumnFamily{}
	maps.Copy(families, table.ColumnFamilies)
	var changed []string
	for _, mod := range req.Modifications {
		changes, err := modify(families, mod)
		if err != nil {
			return nil, err
		}
		discarded := mod.GetUpdate() != nil && t.e.mapper.Rules.Family(mod.Id) && t.e.member.Lease.View().Finished()
		if changes && !discarded { // no rule matters to a family that stores nothing
			changed = append(changed, mod.Id)
		}
	}
	if len(changed) == 0 {
		return table, nil
	}
	how := fmt.Sprintf("change the source without the proxy, and then run `%s`", suggest.Init.Line(t.e.cfg))
	if t.e.member.Lease.View().Finished() || t.e.migration.SourceIsTranslated() {
		how = fmt.Sprintf("use `%s`", suggest.Schema.Line(t.e.cfg))
	}
	return nil, bt.Refusal(fmt.Errorf("the proxy does not change family %q of table %q, which belongs to migration %q: %s",
		changed[0], tableNamed(t.name).Table, t.e.cfg.Name, how))
}

// modify tries a modification on families, and reports whether it is a change.
func modify(families map[string]*adminpb.ColumnFamily, mod *modification) (changes bool, err error) {
	family, exists := families[mod.GetId()]
	switch {
	case mod.GetCreate() != nil && exists:
		return false, status.Errorf(codes.AlreadyExists, "btmigrate: column family %q already exists", mod.Id)
	case mod.GetCreate() != nil:
		families[mod.Id] = mod.GetCreate()
		return true, nil
	case mod.GetUpdate() == nil && !mod.GetDrop():
		return false, status.Errorf(codes.InvalidArgument, "btmigrate: the modification of family %q is empty", mod.GetId())
	case !exists:
		return false, status.Errorf(codes.NotFound, "btmigrate: the table has no family %q", mod.Id)
	case mod.GetDrop():
		delete(families, mod.Id)
		return true, nil
	}
	paths := mod.GetUpdateMask().GetPaths()
	if (len(paths) == 0 || slices.Contains(paths, "gc_rule")) && !bt.SameGC(family.GcRule, mod.GetUpdate().GcRule) {
		return true, nil
	}
	others := slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "gc_rule" })
	return !sameFields(family, mod.GetUpdate(), others), nil
}

// update returns nil for a change.
func (t appTable) update(ctx context.Context, req *adminpb.UpdateTableRequest) (proto.Message, error) {
	table, err := t.describe(ctx, adminpb.Table_SCHEMA_VIEW)
	if err != nil {
		return nil, err
	}
	return doneIfSame(table, req.Table, req.GetUpdateMask().GetPaths())
}

// setPolicy returns nil for a change.
func (t appTable) setPolicy(ctx context.Context, req *iampb.SetIamPolicyRequest) (proto.Message, error) {
	var policy *iampb.Policy
	err := t.ask(func(stored config.Table) (err error) {
		policy, err = t.proxy.policyOf(ctx, tableAdmin, stored.Name())
		return err
	})
	if err != nil {
		return nil, err
	}
	return policyIfSame(policy, req)
}

// unlessUnchanged answers a refused request about an instance if it would change nothing. Otherwise it returns
// refusal.
func (p *Proxy) unlessUnchanged(ctx context.Context, method string, req, reply proto.Message, refusal error) error {
	if !strings.HasPrefix(method, instanceAdmin) {
		return refusal
	}
	answer, err := p.unchangedInstance(ctx, req)
	switch {
	case err != nil:
		return err
	case answer == nil:
		return refusal
	}
	proto.Merge(reply, answer)
	return nil
}

func (p *Proxy) unchangedInstance(ctx context.Context, req proto.Message) (proto.Message, error) {
	switch req := req.(type) {
	case *adminpb.UpdateAppProfileRequest:
		profile := &adminpb.AppProfile{}
		get := &adminpb.GetAppProfileRequest{Name: req.GetAppProfile().GetName()}
		if err := p.invokeAdmin(ctx, instanceAdmin+"GetAppProfile", get, profile); err != nil {
			return nil, err
		}
		return doneIfSame(profile, req.AppProfile, req.GetUpdateMask().GetPaths())
	case *iampb.SetIamPolicyRequest:
		policy, err := p.policyOf(ctx, instanceAdmin, req.Resource)
		if err != nil {
			return nil, err
		}
		return policyIfSame(policy, req)
	}
	return nil, nil
}

// doneIfSame returns an operation that has ended with current, or nil if the update would change that.
func doneIfSame(current, wanted proto.Message, paths []string) (proto.Message, error) {
	if len(paths) == 0 {
		return nil, status.Error(codes.InvalidArgument, "btmigrate: update_mask is required")
	}
	if !sameFields(current, wanted, paths) {
		return nil, nil
	}
	result, err := anypb.New(current)
	if err != nil {
		return nil, err
	}
	return &longrunningpb.Operation{Done: true, Result: &longrunningpb.Operation_Response{Response: result}}, nil
}

// sameFields reports whether two messages of one type agree in the fields at paths, all of which must exist.
func sameFields(a, b proto.Message, paths []string) bool {
	return !slices.ContainsFunc(paths, func(path string) bool {
		return !sameField(a.ProtoReflect(), b.ProtoReflect(), path)
	})
}

func sameField(a, b protoreflect.Message, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field := a.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case field == nil || a.Has(field) != b.Has(field):
		return false
	case !nested:
		return a.Get(field).Equal(b.Get(field))
	case field.Message() == nil || field.Cardinality() == protoreflect.Repeated:
		return false
	}
	return sameField(a.Get(field).Message(), b.Get(field).Message(), rest)
}

// policyIfSame returns current, or nil if req would change it.
func policyIfSame(current *iampb.Policy, req *iampb.SetIamPolicyRequest) (proto.Message, error) {
	wanted := req.GetPolicy()
	setsAudit := slices.Contains(req.GetUpdateMask().GetPaths(), "audit_configs")
	switch {
	case wanted == nil:
		return nil, status.Error(codes.InvalidArgument, "btmigrate: the request has no policy")
	case len(wanted.Etag) > 0 && !bytes.Equal(wanted.Etag, current.Etag):
		return nil, status.Error(codes.Aborted, "btmigrate: the policy has changed since it was read")
	case !maps.Equal(grantsOf(current), grantsOf(wanted)):
		return nil, nil
	case setsAudit && !sameFields(current, wanted, []string{"audit_configs"}):
		return nil, nil
	}
	return current, nil
}

type grant struct{ role, member, condition string }

// grantsOf returns a policy's bindings without their order, which clients do not keep.
func grantsOf(policy *iampb.Policy) map[grant]bool {
	grants := map[grant]bool{}
	for _, binding := range policy.Bindings {
		for _, member := range binding.GetMembers() {
			grants[grant{binding.Role, member, binding.GetCondition().GetExpression()}] = true
		}
	}
	return grants
}
