package scratch

import "cloud.google.com/go/bigtable/admin/apiv2/adminpb"

// Family is a column family with no GC rule.
type Family struct {
	Name      string
	aggregate *adminpb.Type_Aggregate
}

// Plain returns families of ordinary cells.
func Plain(names ...string) (families []Family) {
	for _, name := range names {
		families = append(families, Family{Name: name})
	}
	return families
}

// Sum returns a family whose cells add up 64-bit integers.
func Sum(name string) Family {
	sum := &adminpb.Type_Aggregate_Sum_{Sum: &adminpb.Type_Aggregate_Sum{}}
	return Family{name, &adminpb.Type_Aggregate{InputType: int64Type(), Aggregator: sum}}
}

// Max returns a family whose cells keep the largest of 64-bit integers.
func Max(name string) Family {
	largest := &adminpb.Type_Aggregate_Max_{Max: &adminpb.Type_Aggregate_Max{}}
	return Family{name, &adminpb.Type_Aggregate{InputType: int64Type(), Aggregator: largest}}
}

func int64Type() *adminpb.Type {
	bigEndian := &adminpb.Type_Int64_Encoding_BigEndianBytes_{
		BigEndianBytes: &adminpb.Type_Int64_Encoding_BigEndianBytes{},
	}
	encoding := &adminpb.Type_Int64_Encoding{Encoding: bigEndian}
	return &adminpb.Type{Kind: &adminpb.Type_Int64Type{Int64Type: &adminpb.Type_Int64{Encoding: encoding}}}
}

func (f Family) creation() *adminpb.ModifyColumnFamiliesRequest_Modification {
	family := &adminpb.ColumnFamily{}
	if f.aggregate != nil {
		family.ValueType = &adminpb.Type{Kind: &adminpb.Type_AggregateType{AggregateType: f.aggregate}}
	}
	create := &adminpb.ModifyColumnFamiliesRequest_Modification_Create{Create: family}
	return &adminpb.ModifyColumnFamiliesRequest_Modification{Id: f.Name, Mod: create}
}
