package selftest

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// breakage makes an instance break an assumption.
type breakage func(*instance)

func (f flaw) install(in *instance) { in.conn = flawed{in.conn, f} }

// editing changes each request of one type.
func editing[Request proto.Message](edit func(Request)) breakage {
	return flaw{request: func(req proto.Message) {
		if req, ok := req.(Request); ok {
			edit(req)
		}
	}}.install
}

// serving stands in for the service's handling of one type of unary request.
func serving[Request proto.Message](serve func(Request, proto.Message, func(proto.Message) error) error) breakage {
	return flaw{call: func(req, reply proto.Message, send func(proto.Message) error) error {
		if req, ok := req.(Request); ok {
			return serve(req, reply, send)
		}
		return send(req)
	}}.install
}

func injecting(fault emulator.Fault) breakage { return func(in *instance) { in.server.Inject(fault) } }

// editingMutations changes each mutation of a plain write.
func editingMutations(edit func(*pb.Mutation)) breakage {
	return editing(func(req *pb.MutateRowRequest) {
		for _, m := range req.Mutations {
			edit(m)
		}
	})
}

func refusingLargerThan(size int) breakage {
	large := func(req proto.Message) bool { return proto.Size(req) > size }
	refusal := status.Error(codes.InvalidArgument, "too large")
	return injecting(emulator.Fault{Match: emulator.Match{When: large}, Err: refusal})
}

// harmless changes no row that these tests look at.
func harmless() *pb.Mutation { return bt.DeleteColumn("d", []byte("absent"), 0, 0) }

var (
	checksAndThenWrites = serving(func(
		req *pb.CheckAndMutateRowRequest, reply proto.Message, send func(proto.Message) error,
	) error {
		check := proto.CloneOf(req)
		check.TrueMutations = []*pb.Mutation{harmless()}
		check.FalseMutations = nil
		err := send(check)
		req.PredicateFilter = bt.BlockAll
		matched := reply.(*pb.CheckAndMutateRowResponse).PredicateMatched
		if matched {
			req.FalseMutations = req.TrueMutations
		}
		err = errors.Join(err, send(req))
		reply.(*pb.CheckAndMutateRowResponse).PredicateMatched = matched
		return err
	})
	appliesMutationsOneByOne = serving(func(
		req *pb.MutateRowRequest, _ proto.Message, send func(proto.Message) error,
	) error {
		for _, m := range req.Mutations {
			req.Mutations = []*pb.Mutation{m}
			if err := send(req); err != nil {
				return err
			}
		}
		return nil
	})
	ignoresDeletes = editingMutations(func(m *pb.Mutation) {
		if m.GetDeleteFromColumn() != nil || m.GetDeleteFromFamily() != nil {
			m.Mutation = harmless().Mutation
		}
	})
	ignoresFilters = editing(func(req *pb.ReadRowsRequest) { req.Filter = nil })
	// ignoresFamilyChanges still creates families.
	ignoresFamilyChanges = serving(func(
		req *adminpb.ModifyColumnFamiliesRequest, _ proto.Message, send func(proto.Message) error,
	) error {
		if req.Modifications[0].GetCreate() == nil {
			return nil
		}
		return send(req)
	})
)

func losesIncrements(keyPrefix string) breakage {
	return editing(func(req *pb.ReadModifyWriteRowRequest) {
		if bytes.HasPrefix(req.RowKey, []byte(keyPrefix)) {
			req.Rules[0].Rule = &pb.ReadModifyWriteRule_IncrementAmount{}
		}
	})
}

func restamps(from, to int64) breakage {
	return editingMutations(func(m *pb.Mutation) {
		if set := m.GetSetCell(); set != nil && set.TimestampMicros == from {
			set.TimestampMicros = to
		}
	})
}

// flaws has, for each assumption, a service that breaks it and what the check must say of that.
var flaws = map[string]struct {
	breakage
	says string
}{
	"one-cluster":        {routesJobsElsewhere, "the same single cluster"},
	"read-your-writes":   {routesJobsElsewhere, "the batch app profile read"},
	"conditional-writes": {checksAndThenWrites, "8 of 8 writers won"},
	"seal-or-intent":     {checksAndThenWrites, "fit neither order"},
	"increments":         {losesIncrements(""), "200 increments came to 0"},
	"whole-row-reads":    {appliesMutationsOneByOne, "which no write left"},
	"mutation-order": {
		editing(func(req *pb.MutateRowRequest) { slices.Reverse(req.Mutations) }), "d:c@3000=old",
	},
	"all-or-nothing": {appliesMutationsOneByOne, "d:c@2000=new"},
	"bulk-entries": {
		editing(func(req *pb.MutateRowsRequest) { req.Entries[2].Mutations[0] = harmless() }), "its entry succeeded",
	},
	"definite-codes": {
		serving(func(req *pb.MutateRowRequest, _ proto.Message, send func(proto.Message) error) error {
			if send(req) != nil {
				return status.Error(codes.Unknown, "something went wrong")
			}
			return nil
		}),
		"leaves its outcome open",
	},
	"late-writes": {
		injecting(emulator.Fault{Late: emulatorTiming.Grace * 5 / 4, Match: emulator.Match{
			Method: "MutateRow",
			When: func(req proto.Message) bool {
				return bytes.HasSuffix(req.(*pb.MutateRowRequest).RowKey, []byte("#39"))
			},
		}}),
		"1 of 40 writes landed",
	},
	"write-after-delete": {
		editingMutations(func(m *pb.Mutation) {
			if m.GetSetCell().GetTimestampMicros() == 1000 { // older than the deleted cell
				m.Mutation = harmless().Mutation
			}
		}),
		"the row holds []",
	},
	"range-deletes": {
		editingMutations(func(m *pb.Mutation) {
			if times := m.GetDeleteFromColumn().GetTimeRange(); times.GetEndTimestampMicros() > 0 {
				times.EndTimestampMicros += 1000
			}
		}),
		"after a delete from 1000 to 2000",
	},
	"empty-rows":     {ignoresDeletes, "a scan returned a row"},
	"timestamp-zero": {restamps(0, -1), "after two writes at timestamp 0"},
	"aggregate-copy": {ignoresDeletes, "after a copy of a sum"},
	"filters":        {ignoresFilters, "the filter for a family"},
	"filter-limits":  {refusingLargerThan(16 << 10), "a filter of 20480 bytes"},
	"request-limits": {refusingLargerThan(1 << 20), "a write of 100000 mutations"},
	"large-cells":    {refusingLargerThan(4 << 20), "a cell of"},
	"scan-order":     {editing(func(req *pb.ReadRowsRequest) { req.Rows.RowKeys = nil }), "a scan returned"},
	"reverse-scans":  {editing(func(req *pb.ReadRowsRequest) { req.Reversed = false }), "out of order"},
	"heartbeats": {
		flaw{reply: func(reply any) {
			if rows, ok := reply.(*pb.ReadRowsResponse); ok {
				rows.LastScannedRowKey = []byte("heartbeats#0500")
			}
		}}.install,
		"a scan went from",
	},
	"microseconds": {
		editingMutations(func(m *pb.Mutation) { m.GetSetCell().TimestampMicros = 1000 }), "came back as",
	},
	"row-sample": {ignoresFilters, "came to 400"},
	"split-points": {
		flaw{reply: func(reply any) {
			if sample, ok := reply.(*pb.SampleRowKeysResponse); ok {
				sample.RowKey = []byte("same")
			}
		}}.install,
		"follows",
	},
	"family-order": {ignoresFilters, "a limit of one cell kept"},
	"new-families": {
		flaw{reply: func(reply any) {
			if rows, ok := reply.(*pb.ReadRowsResponse); ok {
				slices.Reverse(rows.Chunks)
			}
		}}.install,
		"come as",
	},
	"schema-changes":      {ignoresFamilyChanges, "read back as"},
	"deletion-protection": {ignoresFamilyChanges, "lost a family"},
	"consistency-token": {
		injecting(emulator.Fault{
			Match: emulator.Match{Method: "CheckConsistency"}, Err: status.Error(codes.PermissionDenied, "no"),
		}),
		"checking the token",
	},
	"request-stats": {editing(func(req *pb.ReadRowsRequest) { req.RequestStatsView = 0 }), "no statistics"},
	"clock":         {restamps(-1, time.Hour.Microseconds()), "from Bigtable's"},

	"migration-pack": {losesIncrements(busyTenant), "not linearizable"},
	"conformance-copy": {
		editing(func(req *pb.ReadRowsRequest) {
			if strings.HasSuffix(req.TableName, "_reference") {
				req.Reversed = false
			}
		}),
		"the answers differ: for ReadRowsRequest",
	},
}

// routesJobsElsewhere has the batch app profile go to a second cluster, which lags.
func routesJobsElsewhere(in *instance) {
	clusters := in.server.Instance("p", "i")
	must(in.t, clusters.AddCluster("far"))
	must(in.t, clusters.SetProfile(emulator.Profile{ID: "jobs", Cluster: "far", Transactions: true}))
	clusters.SetLag(time.Second)
	in.batchProfile = "jobs"
}

func TestABrokenAssumptionFailsItsCheck(t *testing.T) {
	for _, check := range Checks() {
		broken, ok := flaws[check.Name]
		if !ok {
			if check.Kind == Assumption {
				t.Errorf("nothing shows that %s can fail", check.Name)
			}
			continue
		}
		t.Run(check.Name, func(t *testing.T) {
			onInstance(t, func(t *testing.T, in *instance) {
				broken.breakage(in)
				report, err := in.test(check.Name).Run(t.Context())
				if !errors.Is(err, ErrFailed) || !strings.Contains(err.Error(), check.Name) {
					t.Fatalf("got %v, with %+v", err, report.Results)
				}
				for _, res := range report.Results {
					if res.Check == check && !strings.Contains(res.Detail, broken.says) {
						t.Errorf("the check says %q, want %q", res.Detail, broken.says)
					}
					if res.Check != check && res.Status != Skipped {
						t.Errorf("%s, which was cut short, is %s", res.Name, res.Status)
					}
				}
				in.expectTables()
			})
		})
	}
}

func TestAnotherCodeForAnInvalidRequestIsOnlyAWarning(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		serving(func(req *pb.MutateRowRequest, _ proto.Message, send func(proto.Message) error) error {
			err := send(req)
			if err != nil && strings.HasSuffix(req.TableName, "_reference") {
				return status.Error(codes.OutOfRange, "another code")
			}
			return err
		})(in)
		report, err := in.test("conformance-pack").Run(t.Context())
		must(t, err)
		if res := report.Results[1]; res.Status != Warning || !strings.Contains(res.Detail, "another code") {
			t.Errorf("got %+v", res)
		}
	})
}
