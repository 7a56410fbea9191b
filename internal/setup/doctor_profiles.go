package setup

import (
	"cmp"
	"context"
	"fmt"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// profiles checks app profiles, reading each once.
type profiles struct {
	*Manager
	read map[string]*adminpb.AppProfile
	// clusters holds where each table is written, as the first profile for it has it.
	clusters map[tenants.Table]string
}

func (mgr *Manager) newProfiles() *profiles {
	return &profiles{Manager: mgr, read: map[string]*adminpb.AppProfile{}, clusters: map[tenants.Table]string{}}
}

func (p *profiles) table(use tenants.ProfileUse) config.Table {
	return map[tenants.Table]config.Table{
		tenants.SourceTable: p.cfg.Source, tenants.TargetTable: p.cfg.Target, tenants.ControlTable: p.cfg.Control,
	}[use.Table]
}

func (p *profiles) get(ctx context.Context, use tenants.ProfileUse) (profile *adminpb.AppProfile, err error) {
	t := p.table(use)
	req := &adminpb.GetAppProfileRequest{Name: t.InstanceName() + "/appProfiles/" + cmp.Or(use.Profile, "default")}
	if known := p.read[req.Name]; known != nil {
		return known, nil
	}
	err = p.admin(ctx, t, func(a *bt.TableAdmin) error {
		get := func(ctx context.Context) (*adminpb.AppProfile, error) {
			return adminpb.NewBigtableInstanceAdminClient(a).GetAppProfile(ctx, req)
		}
		profile, err = bt.Retry(bt.AdminContext(ctx, "name", req.Name), p.cfg.LiveTiming().WriteTimeout, get)
		return err
	})
	p.read[req.Name] = profile
	return profile, err
}

// checkProfiles checks the app profiles of the configuration and of every live member. It returns an error
// only if the service cannot be asked just now.
func (mgr *Manager) checkProfiles(ctx context.Context, members []tenants.Member) (status.Check, error) {
	const name = "app-profiles"
	p := mgr.newProfiles()
	own := tenants.Member{Seen: mgr.cfg.Now()}
	for _, table := range []tenants.Table{tenants.SourceTable, tenants.TargetTable, tenants.ControlTable} {
		t := p.table(tenants.ProfileUse{Table: table})
		own.Profiles = append(own.Profiles,
			tenants.ProfileUse{Table: table, Profile: t.AppProfile},
			tenants.ProfileUse{Table: table, Profile: t.BatchAppProfile})
	}
	for _, m := range append([]tenants.Member{own}, members...) {
		if !control.Live(m, own.Seen) {
			continue
		}
		for _, use := range m.Profiles {
			fault, err := p.fault(ctx, use)
			whose := fmt.Sprintf("the %s's app profile %q", use.Table, cmp.Or(use.Profile, "default"))
			if m.ID != "" {
				whose += fmt.Sprintf(", which member %s of %s uses,", text.Show(m.ID), text.Show(m.Service))
			}
			switch {
			case grpcstatus.Code(err) == codes.Unimplemented:
				return skipped(name, "this emulator has no app profiles"), nil
			case bt.Transient(err):
				return failed(name, "%s cannot be read: %v", whose, err), err
			case err != nil:
				return failed(name, "%s cannot be read: %v", whose, err), nil
			case fault != "":
				return failed(name, "%s %s", whose, fault), nil
			}
		}
	}
	return passed(name,
		"each table is written in a single cluster, and the target and control table allow single-row transactions"), nil
}

func (p *profiles) fault(ctx context.Context, use tenants.ProfileUse) (string, error) {
	profile, err := p.get(ctx, use)
	code := grpcstatus.Code(err)
	if use.Caller != "" && use.Profile == use.Caller && (code == codes.NotFound || code == codes.InvalidArgument) {
		return "", nil // the caller's own mistake, which fails with or without a migration
	}
	if err != nil {
		return "", err
	}
	if use.Caller != "" {
		return p.callersFault(use, profile), nil
	}
	// Across clusters a sync could read the source before a write has replicated, and conditional writes
	// would not exclude each other.
	routing := profile.GetSingleClusterRouting()
	cluster := cmp.Or(p.clusters[use.Table], routing.GetClusterId())
	p.clusters[use.Table] = cluster
	switch {
	case routing == nil:
		return "must route to a single cluster", nil
	case profile.GetDataBoostIsolationReadOnly() != nil:
		return "uses Data Boost, which may miss recent writes", nil
	case profile.GetStandardIsolation().GetMemoryConfig() != nil:
		return "has an in-memory tier, which may miss recent writes", nil
	case use.Table != tenants.SourceTable && !routing.AllowTransactionalWrites:
		return "must allow single-row transactions", nil
	case routing.ClusterId != cluster:
		return fmt.Sprintf("must route to the same cluster as the table's others, %q, and not to %q",
			cluster, routing.ClusterId), nil
	}
	return "", nil
}

// callersFault finds a caller that has always read its own writes, and would not once they go through
// the migration's profile.
func (p *profiles) callersFault(use tenants.ProfileUse, profile *adminpb.AppProfile) string {
	routing := profile.GetSingleClusterRouting()
	cached := profile.GetStandardIsolation().GetMemoryConfig() != nil
	if !use.Writes || (!cached && (routing == nil || routing.ClusterId == p.clusters[use.Table])) {
		return ""
	}
	return fmt.Sprintf("would miss its caller's own writes, which go to cluster %q through the migration's profile: "+
		"map %q to that one in read_profiles", p.clusters[use.Table], use.Caller)
}

// ReadsWithDataBoost reports whether any member's callers read the target so.
func (mgr *Manager) ReadsWithDataBoost(ctx context.Context, members []tenants.Member) (bool, error) {
	p := mgr.newProfiles()
	for _, m := range members {
		for _, use := range m.Profiles {
			if use.Caller == "" || use.Table != tenants.TargetTable {
				continue
			}
			profile, err := p.get(ctx, use)
			if bt.Transient(err) || profile.GetDataBoostIsolationReadOnly() != nil {
				return true, err
			}
		}
	}
	return false, nil
}

func (lt *liveTables) examineProfiles(ctx context.Context) status.Check {
	var members []tenants.Member
	var err error
	if lt.state != nil {
		members, err = lt.control.Members(ctx)
	}
	if err != nil {
		return failed("app-profiles", "%v", err)
	}
	check, _ := lt.checkProfiles(ctx, members) // its detail has the error
	return check
}

// DriftOrBadProfile is what a step up asks of the service.
func (mgr *Manager) DriftOrBadProfile(ctx context.Context) (*tenants.Refusal, error) {
	drift, err := mgr.Drift(ctx)
	if drift != nil || err != nil {
		return drift, err
	}
	members, err := mgr.control.Members(ctx)
	if err != nil {
		return nil, err
	}
	check, err := mgr.checkProfiles(ctx, members)
	if err != nil || check.Status != status.CheckFailed {
		return nil, err
	}
	return &tenants.Refusal{Reason: check.Detail, Next: "put that right, then " + suggest.Doctor.Line(mgr.cfg)}, nil
}
