package emulator

import (
	"path"
	"strings"

	adminpb "cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// replies yields a call's reply messages in order, and then nil.
type replies func() (proto.Message, error)

func repliesOf[M proto.Message](msgs ...M) replies {
	return func() (proto.Message, error) {
		if len(msgs) == 0 {
			return nil, nil
		}
		msg := msgs[0]
		msgs = msgs[1:]
		return msg, nil
	}
}

// method is an RPC that the emulator serves.
type method struct {
	name       string
	isData     bool // its request is a dataRequest
	newRequest func() proto.Message
	run        func(*database, *exchange) (replies, error)
}

// methods is keyed by gRPC's full method name.
var methods = func() map[string]*method {
	const (
		data      = "/google.bigtable.v2.Bigtable/"
		admin     = "/google.bigtable.admin.v2.BigtableTableAdmin/"
		instances = "/google.bigtable.admin.v2.BigtableInstanceAdmin/"
	)
	all := map[string]*method{
		data + "ReadRows":           streaming((*database).readRows),
		data + "SampleRowKeys":      streaming((*database).sampleRowKeys),
		data + "MutateRows":         streaming((*database).mutateRows),
		data + "MutateRow":          routed((*database).mutateRow),
		data + "CheckAndMutateRow":  routed((*database).checkAndMutateRow),
		data + "ReadModifyWriteRow": routed((*database).readModifyWriteRow),
		data + "PingAndWarm":        unary((*database).pingAndWarm),

		admin + "CreateTable":              unary((*database).createTable),
		admin + "GetTable":                 unary((*database).getTable),
		admin + "ListTables":               unary((*database).listTables),
		admin + "UpdateTable":              unary((*database).updateTable),
		admin + "DeleteTable":              unary((*database).deleteTable),
		admin + "ModifyColumnFamilies":     unary((*database).modifyColumnFamilies),
		admin + "DropRowRange":             unary((*database).dropRowRange),
		admin + "GenerateConsistencyToken": unary((*database).generateConsistencyToken),
		admin + "CheckConsistency":         unary((*database).checkConsistency),
		admin + "GetIamPolicy":             unary((*database).getIamPolicy),
		admin + "SetIamPolicy":             unary((*database).setIamPolicy),
		admin + "TestIamPermissions":       unary((*database).testIamPermissions),

		instances + "GetInstance":        unary((*database).getInstance),
		instances + "TestIamPermissions": unary((*database).testInstancePermissions),
		instances + "GetCluster":         unary((*database).getCluster),
		instances + "ListClusters":       unary((*database).listClusters),
		instances + "CreateAppProfile":   unary((*database).createAppProfile),
		instances + "GetAppProfile":      unary((*database).getAppProfile),
		instances + "ListAppProfiles":    unary((*database).listAppProfiles),
		instances + "UpdateAppProfile":   unary((*database).updateAppProfile),
		instances + "DeleteAppProfile":   unary((*database).deleteAppProfile),

		"/google.longrunning.Operations/GetOperation": unary((*database).getOperation),
	}
	for name, m := range all {
		m.name = path.Base(name)
		m.isData = strings.HasPrefix(name, data)
	}
	return all
}()

func lookupMethod(fullName string) (*method, error) {
	if m, ok := methods[fullName]; ok {
		return m, nil
	}
	return nil, status.Errorf(codes.Unimplemented, "the emulator does not implement %s", fullName)
}

type request[T any] interface {
	*T
	proto.Message
}

func streaming[T any, Req request[T]](run func(*database, *exchange, Req) (replies, error)) *method {
	return &method{
		newRequest: func() proto.Message { return Req(new(T)) },
		run:        func(db *database, x *exchange) (replies, error) { return run(db, x, x.call.Request.(Req)) },
	}
}

func unary[T any, Req request[T], Reply proto.Message](run func(*database, Req) (Reply, error)) *method {
	return routed(func(db *database, _ *exchange, req Req) (Reply, error) { return run(db, req) })
}

// routed is unary for a method that needs to know its cluster.
func routed[T any, Req request[T], Reply proto.Message](run func(*database, *exchange, Req) (Reply, error)) *method {
	return streaming(func(db *database, x *exchange, req Req) (replies, error) {
		reply, err := run(db, x, req)
		if err != nil {
			return nil, err
		}
		return repliesOf(reply), nil
	})
}

func (*database) pingAndWarm(*btpb.PingAndWarmRequest) (*btpb.PingAndWarmResponse, error) {
	return &btpb.PingAndWarmResponse{}, nil
}

// resourceName returns the full name of what req is about, or "".
func resourceName(req proto.Message) string {
	switch req := req.(type) {
	case interface{ GetTableName() string }:
		return req.GetTableName()
	case *adminpb.CreateTableRequest:
		return req.GetParent() + "/tables/" + req.GetTableId()
	case *adminpb.UpdateTableRequest:
		return req.GetTable().GetName()
	case interface{ GetResource() string }:
		return req.GetResource()
	case interface{ GetName() string }:
		return req.GetName()
	}
	return ""
}

// tableID returns the id of the table that req is about, or "".
func tableID(req proto.Message) string {
	_, rest, _ := strings.Cut(resourceName(req), "/tables/")
	id, _, _ := strings.Cut(rest, "/")
	return id
}
