package bt

import (
	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// FamiliesOf returns a schema's families as the admin API describes them.
func FamiliesOf(schema row.Schema) (_ map[string]*adminpb.ColumnFamily, err error) {
	families := map[string]*adminpb.ColumnFamily{}
	for _, f := range schema.Families {
		if families[f.Name], err = familyProto(f); err != nil {
			return nil, err
		}
	}
	return families, nil
}

// SameGC reports whether two rules are the same. No rule is the same as an empty one.
func SameGC(a, b *adminpb.GcRule) bool { return proto.Equal(gcProto(gcRule(a)), gcProto(gcRule(b))) }
