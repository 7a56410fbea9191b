package dualwrite

import (
	"context"
	"errors"
	"io"
	"time"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/experimental"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// method is an RPC that the sidecar accepts.
type method struct {
	request, reply protoreflect.MessageType
	streams        bool
}

// listMethods lists the data and admin APIs, without the session protocol.
func listMethods() map[string]method {
	methods := map[string]method{}
	for _, service := range []protoreflect.ServiceDescriptor{
		pb.File_google_bigtable_v2_bigtable_proto.Services().Get(0),
		adminpb.File_google_bigtable_admin_v2_bigtable_table_admin_proto.Services().Get(0),
		adminpb.File_google_bigtable_admin_v2_bigtable_instance_admin_proto.Services().Get(0),
		longrunningpb.File_google_longrunning_operations_proto.Services().Get(0),
	} {
		for i := range service.Methods().Len() {
			m := service.Methods().Get(i)
			request, errRequest := protoregistry.GlobalTypes.FindMessageByName(m.Input().FullName())
			reply, errReply := protoregistry.GlobalTypes.FindMessageByName(m.Output().FullName())
			if errRequest == nil && errReply == nil && !m.IsStreamingClient() && m.Name() != "GetClientConfiguration" {
				methods["/"+string(service.FullName())+"/"+string(m.Name())] = method{request, reply, m.IsStreamingServer()}
			}
		}
	}
	return methods
}

// streamWorkers serve requests on stacks that have already grown. Further requests get a goroutine each.
const streamWorkers = 32

func (p *Proxy) newServer(opts ...grpc.ServerOption) *grpc.Server {
	methods := listMethods()
	server := grpc.NewServer(append(opts,
		grpc.ForceServerCodecV2(bt.Codec{}), grpc.MaxRecvMsgSize(bt.MaxMessage), grpc.MaxSendMsgSize(bt.MaxMessage),
		grpc.StaticStreamWindowSize(bt.StreamWindow), grpc.StaticConnWindowSize(bt.ConnWindow),
		grpc.ReadBufferSize(bt.SocketBuffer), grpc.WriteBufferSize(bt.SocketBuffer),
		grpc.NumStreamWorkers(streamWorkers), experimental.BufferPool(bt.FramePool),
		// Bigtable's clients ping idle connections more often than gRPC allows by default.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			name, _ := grpc.MethodFromServerStream(stream)
			m, ok := methods[name]
			if !ok {
				return status.Errorf(codes.Unimplemented, "btmigrate: the proxy does not serve %q", name)
			}
			return p.handle(name, m, stream)
		}),
	)...)
	healthpb.RegisterHealthServer(server, healthServer{proxy: p})
	return server
}

func (p *Proxy) handle(name string, m method, stream grpc.ServerStream) error {
	var wire bt.Raw
	if err := stream.RecvMsg(&wire); err != nil {
		return err
	}
	if write, ok := bt.ReadVerbatim(name, wire.Bytes); ok {
		if forwarded, err := p.forward(stream.Context(), &write, stream.SendMsg); forwarded {
			return err
		}
	}
	req := m.request.New().Interface()
	if err := bt.DecodeRequest(wire.Bytes, req); err != nil {
		return status.Errorf(codes.InvalidArgument, "btmigrate: the request is malformed: %v", err)
	}
	if !m.streams {
		reply := m.reply.New().Interface()
		if err := p.unary(stream.Context(), name, req, reply); err != nil {
			return err
		}
		return stream.SendMsg(reply)
	}
	answer, err := p.stream(stream.Context(), name, req)
	_, relayed := answer.(relay)
	inWireForm := relayed || name == pb.Bigtable_ReadRows_FullMethodName
	for err == nil {
		var reply any
		if inWireForm {
			reply = bt.Relayed()
		} else {
			reply = m.reply.New().Interface()
		}
		err = answer.RecvMsg(reply)
		if err == nil {
			err = stream.SendMsg(reply)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// healthServer answers gRPC's standard health check with [Proxy.Ready].
type healthServer struct {
	healthpb.UnimplementedHealthServer
	proxy *Proxy
}

func (h healthServer) Check(context.Context, *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	res := &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}
	if h.proxy.Ready() == nil {
		res.Status = healthpb.HealthCheckResponse_SERVING
	}
	return res, nil
}
