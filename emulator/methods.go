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
	newRequest func() proto.Message
	run        func(*database, *exchange) (replies, error)
}

// methods is keyed by gRPC's full method name.
var methods = func() map[string]*method {
	const data, admin = "/google.bigtable.v2.Bigtable/", "/google.bigtable.admin.v2.BigtableTableAdmin/"
	all := map[string]*method{
		data + "ReadRows":           streaming((*database).readRows),
		data + "SampleRowKeys":      streaming((*database).sampleRowKeys),
		data + "MutateRows":         streaming((*database).mutateRows),
		data + "MutateRow":          unary((*database).mutateRow),
		data + "CheckAndMutateRow":  unary((*database).checkAndMutateRow),
		data + "ReadModifyWriteRow": unary((*database).readModifyWriteRow),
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
	}
	for name, m := range all {
		m.name = path.Base(name)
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
	return streaming(func(db *database, _ *exchange, req Req) (replies, error) {
		reply, err := run(db, req)
		if err != nil {
			return nil, err
		}
		return repliesOf(reply), nil
	})
}

func (*database) pingAndWarm(*btpb.PingAndWarmRequest) (*btpb.PingAndWarmResponse, error) {
	return &btpb.PingAndWarmResponse{}, nil
}

// tableID returns the id of the table that req is about, or "".
func tableID(req proto.Message) string {
	var name string
	switch req := req.(type) {
	case interface{ GetTableName() string }:
		name = req.GetTableName()
	case *adminpb.CreateTableRequest:
		return req.GetTableId()
	case *adminpb.UpdateTableRequest:
		name = req.GetTable().GetName()
	case interface{ GetName() string }:
		name = req.GetName()
	}
	_, id, _ := strings.Cut(name, "/tables/")
	return id
}
