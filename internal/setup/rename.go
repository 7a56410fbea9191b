package setup

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/rename"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

// The target's admin speaks the application's names, as the file has them. An amendment can change those, so what
// is recorded of a target in order to clear it has the stored names, and it is cleared by those.

// storedAdmin is [Manager.admin] for the names that Bigtable has.
func (mgr *Manager) storedAdmin(ctx context.Context, t config.Table, do func(*bt.TableAdmin) error) error {
	return mgr.admin(ctx, t, func(a *bt.TableAdmin) error { return do(a.AsStored()) })
}

// describeStored is [Manager.describe] for the names that Bigtable has.
func (mgr *Manager) describeStored(ctx context.Context, t config.Table) (table *adminpb.Table, err error) {
	err = mgr.storedAdmin(ctx, t, func(a *bt.TableAdmin) (err error) {
		table, err = describeIfThere(ctx, a)
		return err
	})
	return table, err
}

// storedName returns what a table calls a family.
func (mgr *Manager) storedName(t config.Table, family string) string {
	if t != mgr.cfg.Target {
		return family
	}
	return mgr.m.Mapper.Names.Stored(family)
}

// loggedNames returns the renaming of the log's definition, which need not be the file's.
func loggedNames(state *log.State) *rename.Families {
	_, families := rename.Cut(state.Identity.Layout)
	return config.Rename{Families: families}.Map()
}

// storedNames returns what a target with that renaming calls families.
func storedNames(names *rename.Families, families []string) []string {
	stored := make([]string, len(families))
	for i, family := range families {
		stored[i] = names.Stored(family)
	}
	return stored
}

// checkRenamedExist catches a misspelt family, which would otherwise keep its name.
func checkRenamedExist(r config.Rename, source row.Schema) error {
	for _, name := range slices.Sorted(maps.Keys(r.Families)) {
		if source.Family(name) == nil {
			return fmt.Errorf("rename names the family %q, which the source does not have", name)
		}
	}
	return nil
}

// checkRenameInherited refuses to begin from a table whose families were renamed, unless the file shows that its
// author knows which names it has. A guess would fail every write of an application that has taken up the stored
// names, or, after a swap, put them in the wrong family.
func (lt *liveTables) checkRenameInherited() error {
	if lt.origin == nil {
		return nil
	}
	earlier := lt.origin.Config.Rename.Map()
	for _, name := range presentIn(&lt.shape.Kept, earlier.Renamed()) {
		if lt.cfg.Rename.Families[name] == "" {
			return fmt.Errorf("the source stores family %[1]s as %[2]s. If the application still says %[1]s, "+
				"`rename.families` must say what the target is to call it, such as {%[1]s: %[2]s} or {%[1]s: %[1]s}. "+
				"If it has taken up the stored names and no translator is left, delete the source's family %[3]s first",
				name, earlier.Stored(name), meta.Family)
		}
	}
	return nil
}

// checkRename tells of a renaming, which has been found sound by then.
func (lt *liveTables) checkRename() []status.Check {
	names := lt.m.Mapper.Names
	if names == nil {
		return nil
	}
	return []status.Check{passed("rename", "the target stores %v, and the application keeps the old names", names)}
}
