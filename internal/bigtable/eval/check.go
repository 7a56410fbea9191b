package eval

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

// The service's limits on a write to one row.
const (
	maxMutations      = 100_000
	maxQualifierBytes = 16 << 10
	maxValueBytes     = 100 << 20
	maxWriteBytes     = 200 << 20
)

const (
	serverTime  = -1   // the timestamp that asks for the server's clock
	millisecond = 1000 // in a timestamp's units
)

// CheckMutations returns the error that the service would give for muts on a table of schema s:
// NotFound for an unknown family, and InvalidArgument for anything else.
func CheckMutations(muts []*pb.Mutation, s row.Schema) error {
	if err := checkCount(len(muts), "mutations"); err != nil {
		return err
	}
	size := 0
	for i, m := range muts {
		if err := checkMutation(m, s); err != nil {
			return at("mutation", i, err)
		}
		size += len(m.GetSetCell().GetColumnQualifier()) + len(m.GetSetCell().GetValue())
	}
	if size > maxWriteBytes {
		return invalid("the mutations hold %d bytes; the limit is %d", size, maxWriteBytes)
	}
	return nil
}

func checkCount(n int, what string) error {
	if n == 0 {
		return invalid("no %s provided", what)
	}
	if n > maxMutations {
		return invalid("%d %s; the limit is %d", n, what, maxMutations)
	}
	return nil
}

// at says which element of a request err is about, and keeps its code.
func at(what string, index int, err error) error {
	s := status.Convert(err)
	return status.Errorf(s.Code(), "%s %d: %s", what, index, s.Message())
}

func checkMutation(m *pb.Mutation, s row.Schema) error {
	origin := m.GetTimestampOrigin()
	switch m := m.GetMutation().(type) {
	case *pb.Mutation_SetCell_:
		return checkSet(m.SetCell, origin, s)
	case *pb.Mutation_AddToCell_:
		c := m.AddToCell
		if c.GetInput().GetKind() == nil {
			return invalid("add_to_cell has no input")
		}
		return checkAggregate(c.GetFamilyName(), c.GetColumnQualifier(), c.GetTimestamp(), origin, s)
	case *pb.Mutation_MergeToCell_:
		c := m.MergeToCell
		return checkAggregate(c.GetFamilyName(), c.GetColumnQualifier(), c.GetTimestamp(), origin, s)
	case *pb.Mutation_DeleteFromColumn_:
		d := m.DeleteFromColumn
		if _, err := checkColumn(d.GetFamilyName(), d.GetColumnQualifier(), s); err != nil {
			return err
		}
		return checkTimeRange(d.GetTimeRange(), origin, s)
	case *pb.Mutation_DeleteFromFamily_:
		_, err := checkColumn(m.DeleteFromFamily.GetFamilyName(), nil, s)
		return err
	case *pb.Mutation_DeleteFromRow_:
		return nil
	default:
		return invalid("the mutation is empty or of an unknown kind")
	}
}

func checkColumn(family string, qualifier []byte, s row.Schema) (*row.Family, error) {
	f := s.Family(family)
	if f == nil {
		return nil, status.Errorf(codes.NotFound, "column family %.80q not found", family)
	}
	if len(qualifier) > maxQualifierBytes {
		return nil, invalid("a qualifier of %d bytes; the limit is %d", len(qualifier), maxQualifierBytes)
	}
	return f, nil
}

// checkWrite checks a write of plain bytes to a column.
func checkWrite(family string, qualifier, value []byte, s row.Schema) error {
	f, err := checkColumn(family, qualifier, s)
	switch {
	case err != nil:
		return err
	case f.Aggregate:
		return invalid("family %q is an aggregate: write to it with add_to_cell or merge_to_cell", family)
	case len(value) > maxValueBytes:
		return invalid("a value of %d bytes; the limit is %d", len(value), maxValueBytes)
	}
	return nil
}

func checkSet(c *pb.Mutation_SetCell, origin pb.Mutation_TimestampOrigin, s row.Schema) error {
	err := checkWrite(c.GetFamilyName(), c.GetColumnQualifier(), c.GetValue(), s)
	if err != nil || c.GetTimestampMicros() == serverTime {
		return err
	}
	return checkTimestamp(c.GetTimestampMicros(), origin, s)
}

func checkAggregate(
	family string, qualifier, timestamp *pb.Value, origin pb.Mutation_TimestampOrigin, s row.Schema,
) error {
	f, err := checkColumn(family, qualifier.GetRawValue(), s)
	if err != nil {
		return err
	}
	if !f.Aggregate {
		return invalid("family %q is not an aggregate", family)
	}
	if _, ok := qualifier.GetKind().(*pb.Value_RawValue); !ok {
		return invalid("the qualifier must be a raw_value")
	}
	if _, ok := timestamp.GetKind().(*pb.Value_RawTimestampMicros); !ok {
		return invalid("the timestamp must be a raw_timestamp_micros")
	}
	return checkTimestamp(timestamp.GetRawTimestampMicros(), origin, s)
}

func checkTimeRange(r *pb.TimestampRange, origin pb.Mutation_TimestampOrigin, s row.Schema) error {
	start, end := r.GetStartTimestampMicros(), r.GetEndTimestampMicros()
	for _, ts := range [2]int64{start, end} {
		if err := checkTimestamp(ts, origin, s); err != nil {
			return err
		}
	}
	if end != 0 && stored(start, origin, s) >= stored(end, origin, s) {
		return invalid("the timestamp range [%d, %d) is empty or inverted", start, end)
	}
	return nil
}

func checkTimestamp(ts int64, origin pb.Mutation_TimestampOrigin, s row.Schema) error {
	if ts < 0 {
		return invalid("timestamp %d is negative", ts)
	}
	if !s.Micros && stored(ts, origin, s)%millisecond != 0 {
		return invalid("timestamp %d is not a whole millisecond, as the table's granularity requires", ts)
	}
	return nil
}

// stored returns ts as the table keeps it: one that a client library made up is cut to the table's
// granularity instead of being refused.
func stored(ts int64, origin pb.Mutation_TimestampOrigin, s row.Schema) int64 {
	if origin == pb.Mutation_CLIENT_AUTO_GENERATED && !s.Micros {
		return ts - ts%millisecond
	}
	return ts
}
