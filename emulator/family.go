package emulator

import (
	"context"
	"regexp"
	"slices"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

type modification = adminpb.ModifyColumnFamiliesRequest_Modification

var validFamily = regexp.MustCompile(`^[-_.a-zA-Z0-9]{1,64}$`)

func checkFamily(name string, family *adminpb.ColumnFamily) error {
	if !validFamily.MatchString(name) {
		return invalid("column family name %q must match %s", name, validFamily)
	}
	if aggregate := family.GetValueType().GetAggregateType(); aggregate != nil {
		if err := checkAggregateType(name, aggregate); err != nil {
			return err
		}
	}
	return checkGCRule(family.GetGcRule())
}

// rankLast puts a new family after all others in a row.
func (t *table) rankLast(family string) {
	t.familiesMade++
	t.ranks[family] = t.familiesMade
}

// ranked returns c ready to take its place in a row.
func (t *table) ranked(c cell) cell {
	c.rank = t.ranks[c.family]
	return c
}

// creationOfFamilies returns the modifications that create the table's families, in their order.
func (t *table) creationOfFamilies() []*modification {
	var mods []*modification
	for name := range t.schema.ColumnFamilies {
		mods = append(mods, bareCreation(name))
	}
	slices.SortFunc(mods, func(a, b *modification) int { return t.ranks[a.Id] - t.ranks[b.Id] })
	return mods
}

func bareCreation(family string) *modification {
	bare := &adminpb.ModifyColumnFamiliesRequest_Modification_Create{Create: &adminpb.ColumnFamily{}}
	return &modification{Id: family, Mod: bare}
}

// modifyColumnFamilies applies all of the modifications or none.
func (db *database) modifyColumnFamilies(req *adminpb.ModifyColumnFamiliesRequest) (schema *adminpb.Table, err error) {
	if len(req.Modifications) == 0 {
		return nil, invalid("no modifications provided")
	}
	err = db.update(req.Name, func(t *table) error {
		schema = proto.CloneOf(t.schema)
		if schema.ColumnFamilies == nil {
			schema.ColumnFamilies = map[string]*adminpb.ColumnFamily{}
		}
		for _, mod := range req.Modifications {
			if err := t.modifyFamily(schema.ColumnFamilies, mod); err != nil {
				return err
			}
		}
		if slices.ContainsFunc(req.Modifications, (*modification).GetDrop) {
			if err := t.catchUp(); err != nil { // a write on its way may be to that family
				return err
			}
		}
		t.schema = proto.CloneOf(schema)
		for _, mod := range req.Modifications {
			if mod.GetCreate() != nil {
				t.rankLast(mod.Id)
			}
		}
		return t.eachCopy(func(stored *table) error { return stored.storeFamilies(req.Modifications) })
	})
	return schema, err
}

func (t *table) modifyFamily(families map[string]*adminpb.ColumnFamily, mod *modification) error {
	family, exists := families[mod.Id]
	switch {
	case mod.GetCreate() != nil && exists:
		return status.Errorf(codes.AlreadyExists, "column family %q already exists", mod.Id)
	case mod.GetCreate() != nil:
		families[mod.Id] = proto.CloneOf(mod.GetCreate())
		return checkFamily(mod.Id, mod.GetCreate())
	case !exists:
		return familyNotFound(mod.Id)
	case mod.GetDrop():
		delete(families, mod.Id)
		return t.checkUnprotected()
	case mod.GetUpdate() != nil:
		return updateFamily(family, mod)
	}
	return invalid("the modification of column family %q has no type", mod.Id)
}

func updateFamily(family *adminpb.ColumnFamily, mod *modification) error {
	paths := mod.GetUpdateMask().GetPaths()
	if len(paths) == 0 {
		paths = []string{"gc_rule"}
	}
	given := mod.GetUpdate()
	for _, path := range paths {
		switch path {
		case "gc_rule":
			family.GcRule = given.GcRule
		case "value_type":
			if family.ValueType.GetAggregateType() != nil || given.ValueType.GetAggregateType() != nil {
				return invalid("Immutable fields 'value_type.aggregate_type' cannot be updated in family %q", mod.Id)
			}
			family.ValueType = given.ValueType
		default:
			return invalid("column family %q: cannot update %q", mod.Id, path)
		}
	}
	return checkGCRule(family.GcRule)
}

// storeFamilies creates and drops the families in the store.
func (t *table) storeFamilies(mods []*modification) error {
	req := &adminpb.ModifyColumnFamiliesRequest{Name: t.storedAs}
	for _, mod := range mods {
		if mod.GetDrop() {
			req.Modifications = append(req.Modifications, mod)
		} else if mod.GetCreate() != nil {
			req.Modifications = append(req.Modifications, bareCreation(mod.Id))
		}
	}
	t.kept = nil
	if _, err := t.store.ModifyColumnFamilies(context.Background(), req); err != nil {
		return err
	}
	if !slices.ContainsFunc(mods, (*modification).GetDrop) {
		return nil
	}
	clear(t.cache)
	for _, key := range t.keysWithPrefix(nil, -1) {
		if _, err := t.reindex(key); err != nil {
			return err
		}
	}
	return nil
}
