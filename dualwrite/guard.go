package dualwrite

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/tenants"
)

func errUnroutable(method string, e *engine) error {
	return status.Errorf(codes.FailedPrecondition,
		"btmigrate: %s cannot be served for table %q while migration %q routes its rows, "+
			"as it would miss the rows in the target",
		path.Base(method), e.cfg.Source.Table, e.cfg.Name)
}

// forbid returns why a request that the proxy does not answer itself must not be passed on, or nil.
func (p *Proxy) forbid(method string, req proto.Message) error {
	resource, creates := tableCreatedBy(req)
	if !creates {
		_, resource = resourceOf(req)
	}
	for _, e := range p.engines {
		err := e.forbidBypass(method, req, resource)
		if err == nil && isAdmin(method) && !onlyReads(method) {
			err = e.forbidHarm(method, req, subjectOf(resource))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func onlyReads(method string) bool {
	verbs := []string{"Get", "List", "Wait", "TestIamPermissions", "GenerateConsistencyToken", "CheckConsistency"}
	return slices.ContainsFunc(verbs, func(verb string) bool { return strings.HasPrefix(path.Base(method), verb) })
}

// forbidBypass refuses a request that would reach the application's rows behind the proxy.
func (e *engine) forbidBypass(method string, req proto.Message, resource string) error {
	asked := tableNamed(resource)
	if backup, ok := req.(*adminpb.CreateBackupRequest); ok {
		return e.forbidBackup(tableNamed(backup.GetBackup().GetSourceTable()))
	}
	query := queryOf(req)
	for _, name := range e.names() {
		source := tableNamed(name)
		switch {
		case query != "" && asked.Instance == source.Instance && bt.Mentions(query, source.Table):
			return errUnroutable("SQL", e)
		case !sameTable(asked, source) || (isAdmin(method) && onlyReads(method)):
		case asked.Project != source.Project:
			return status.Errorf(codes.FailedPrecondition,
				"btmigrate: the request names project %q, which may be another name for the %q of migration %q: use the latter",
				asked.Project, source.Project, e.cfg.Name)
		case !isAdmin(method):
			return errUnroutable(path.Base(method)+" through a view", e)
		}
	}
	return nil
}

// forbidBackup refuses to back up the source once it may lack writes.
func (e *engine) forbidBackup(table config.Table) error {
	rungs := e.rungs.At(e.member.Lease.View().State).All
	for _, name := range e.names() {
		whole := name == e.cfg.Source.Name() && !rungs.Any(tenants.RungHandover, tenants.RungFinished)
		if !whole && sameTable(table, tableNamed(name)) {
			return errUnroutable("CreateBackup", e)
		}
	}
	return nil
}

// queryOf returns the SQL that a request would run, now or as a view.
func queryOf(req proto.Message) string {
	switch req := req.(type) {
	case interface{ GetQuery() string }:
		return req.GetQuery()
	case interface{ GetLogicalView() *adminpb.LogicalView }:
		return req.GetLogicalView().GetQuery()
	case interface {
		GetMaterializedView() *adminpb.MaterializedView
	}:
		return req.GetMaterializedView().GetQuery()
	}
	return ""
}

// forbidHarm refuses an admin call that would change one of the migration's tables, or the way to it.
func (e *engine) forbidHarm(method string, req proto.Message, resource string) error {
	asked, verb := tableNamed(resource), path.Base(method)
	for _, t := range e.allTables() {
		var what string
		switch {
		case !sameInstance(asked, t):
		case sameTable(asked, t) || bt.Mentions(queryOf(req), t.Table):
			what = fmt.Sprintf("table %q, which belongs to", t.Table)
		case !strings.HasPrefix(method, instanceAdmin):
		case verb == "DeleteInstance", verb == "DeleteCluster", verb == "SetIamPolicy" && resource == first(resource, 4):
			what = fmt.Sprintf("instance %q, which holds a table that belongs to", t.Instance)
		case (verb == "UpdateAppProfile" || verb == "DeleteAppProfile") && e.usesProfile(t, path.Base(resource)):
			what = fmt.Sprintf("app profile %q, which leads to a table that belongs to", path.Base(resource))
		}
		if what != "" {
			return bt.Refusal(fmt.Errorf("%s is refused for %s migration %q", verb, what, e.cfg.Name))
		}
	}
	return nil
}

// usesProfile reports whether the migration reaches a table through an app profile, by this file or by the log.
func (e *engine) usesProfile(t config.Table, profile string) bool {
	used := []string{t.AppProfile, t.BatchAppProfile}
	var side tenants.Table
	switch t {
	case e.cfg.Source:
		side = tenants.SourceTable
	case e.cfg.Target:
		side = tenants.TargetTable
	case e.cfg.Control:
		side = tenants.ControlTable
	default:
		return false
	}
	if route, logged := e.member.Lease.View().Routes[side]; logged {
		used = append(used, route.Profile)
	}
	for _, mapped := range e.cfg.ReadProfiles {
		if side == tenants.SourceTable && mapped.Source != "" {
			used = append(used, mapped.Source)
		}
		if side == tenants.TargetTable && mapped.Target != "" {
			used = append(used, mapped.Target)
		}
	}
	return slices.ContainsFunc(used, func(id string) bool { return cmp.Or(id, "default") == profile })
}

// names lists the full names by which the application may ask for the table.
func (e *engine) names() []string {
	return append([]string{e.cfg.Source.Name()}, e.migration.Formerly()...)
}

// ownTables lists the tables that are there for the migration's sake.
func (e *engine) ownTables() []config.Table {
	claims := config.Table{Project: e.cfg.Source.Project, Instance: e.cfg.Source.Instance, Table: claim.TableID}
	return []config.Table{e.cfg.Target, e.cfg.Control, e.cfg.Journal(), claims}
}

// allTables adds the application's table to those, under each of its names.
func (e *engine) allTables() []config.Table {
	all := append(e.ownTables(), e.cfg.Source)
	for _, name := range e.migration.Formerly() {
		all = append(all, tableNamed(name))
	}
	return all
}

// tableNamed is the inverse of [config.Table.Name]. Given another resource, it leaves empty what that lacks.
func tableNamed(name string) config.Table {
	parts := append(strings.Split(name, "/"), make([]string, 6)...)
	t := config.Table{Project: parts[1], Instance: parts[3]}
	if parts[4] == "tables" {
		t.Table = parts[5]
	}
	return t
}

// sameTable and sameInstance take a project's number for any id, as they cannot tell.
func sameTable(a, b config.Table) bool { return a.Table == b.Table && sameInstance(a, b) }

func sameInstance(a, b config.Table) bool {
	isNumber := func(s string) bool { return strings.Trim(s, "0123456789") == "" }
	return a.Instance == b.Instance && (a.Project == b.Project || isNumber(a.Project) != isNumber(b.Project))
}
