package rename

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// Mutations returns muts with the stored names. It changes none of them, and shares their values.
func (f *Families) Mutations(muts []*pb.Mutation) []*pb.Mutation {
	if f == nil {
		return muts
	}
	muts, _ = each(muts, f.mutation)
	return muts
}

func (f *Families) mutation(in *pb.Mutation) *pb.Mutation {
	name := familyOf(in)
	if name == nil || f.stored[*name] == "" {
		return in
	}
	if set := in.GetSetCell(); set != nil { // a clone would copy the value
		return &pb.Mutation{Mutation: &pb.Mutation_SetCell_{SetCell: &pb.Mutation_SetCell{
			FamilyName: f.stored[*name], ColumnQualifier: set.ColumnQualifier,
			TimestampMicros: set.TimestampMicros, Value: set.Value,
		}}}
	}
	out := proto.CloneOf(in)
	*familyOf(out) = f.stored[*name]
	return out
}

// familyOf returns the field in which a mutation names its family, or nil.
func familyOf(mut *pb.Mutation) *string {
	switch {
	case mut.GetSetCell() != nil:
		return &mut.GetSetCell().FamilyName
	case mut.GetAddToCell() != nil:
		return &mut.GetAddToCell().FamilyName
	case mut.GetMergeToCell() != nil:
		return &mut.GetMergeToCell().FamilyName
	case mut.GetDeleteFromColumn() != nil:
		return &mut.GetDeleteFromColumn().FamilyName
	case mut.GetDeleteFromFamily() != nil:
		return &mut.GetDeleteFromFamily().FamilyName
	}
	return nil
}

// Rules is [Families.Mutations] for the rules of a read-modify-write.
func (f *Families) Rules(rules []*pb.ReadModifyWriteRule) []*pb.ReadModifyWriteRule {
	if f == nil {
		return rules
	}
	rules, _ = each(rules, func(in *pb.ReadModifyWriteRule) *pb.ReadModifyWriteRule {
		stored := f.stored[in.GetFamilyName()]
		if stored == "" {
			return in
		}
		return &pb.ReadModifyWriteRule{FamilyName: stored, ColumnQualifier: in.ColumnQualifier, Rule: in.Rule}
	})
	return rules
}

// ShowRow gives the reply to a read-modify-write the application's names, in place.
func (f *Families) ShowRow(r *pb.Row) {
	if f == nil {
		return
	}
	for _, family := range r.GetFamilies() {
		family.Name = f.Shown(family.Name)
	}
}

// Schema returns a copy of schema, in order, with each name put through translate, which is [Families.Stored] or
// [Families.Shown].
func Schema(schema row.Schema, translate func(string) string) row.Schema {
	schema.Families = slices.Clone(schema.Families)
	for i := range schema.Families {
		schema.Families[i].Name = translate(schema.Families[i].Name)
	}
	slices.SortFunc(schema.Families, func(a, b row.Family) int { return strings.Compare(a.Name, b.Name) })
	return schema
}
