package dualwrite

import (
	"context"
	"net/url"
	"strings"

	"cloud.google.com/go/bigtable/admin/apiv2/adminpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/tenants"
)

// A consistency token has to cover every table that a later read may ask. While that is the source alone, it is the
// source's own. Otherwise it is tokenPrefix and a query string, with a token for "target" and perhaps for "source".
// Any proxy can check it.
const tokenPrefix = "btmigrate1?"

func (t appTable) generateToken(ctx context.Context) (proto.Message, error) {
	look, err := t.e.look()
	if err != nil {
		return nil, err
	}
	tokens := url.Values{}
	generate := func(stored config.Table) error {
		reply := &adminpb.GenerateConsistencyTokenResponse{}
		req := &adminpb.GenerateConsistencyTokenRequest{Name: stored.Name()}
		if err := t.proxy.invokeAdmin(ctx, tableAdmin+"GenerateConsistencyToken", req, reply); err != nil {
			return err
		}
		tokens.Set(t.sideOf(stored), reply.ConsistencyToken)
		return nil
	}
	if err := t.ask(generate); err != nil {
		return nil, err
	}
	// Another proxy may be one rung ahead, or any number of them if this one is cautious.
	lowest := tenants.RungStrict
	if look.Cautious {
		lowest = tenants.RungReplicate
	}
	if !tokens.Has("target") && t.e.rungs.At(look.State).All.Any(lowest, tenants.RungFinished) {
		if err := generate(t.e.cfg.Target); err != nil {
			return nil, err
		}
	}
	if !tokens.Has("target") {
		return &adminpb.GenerateConsistencyTokenResponse{ConsistencyToken: tokens.Get("source")}, nil
	}
	return &adminpb.GenerateConsistencyTokenResponse{ConsistencyToken: tokenPrefix + tokens.Encode()}, nil
}

func (t appTable) sideOf(stored config.Table) string {
	if stored == t.e.cfg.Target {
		return "target"
	}
	return "source"
}

func (t appTable) checkToken(ctx context.Context, req *adminpb.CheckConsistencyRequest) (proto.Message, error) {
	tokens := url.Values{"source": {req.ConsistencyToken}}
	if query, ours := strings.CutPrefix(req.ConsistencyToken, tokenPrefix); ours {
		var err error
		if tokens, err = url.ParseQuery(query); err != nil || !tokens.Has("target") {
			return nil, status.Errorf(codes.InvalidArgument, "btmigrate: %q is not a consistency token", req.ConsistencyToken)
		}
		if t.e.member.Lease.View().Finished() { // nothing reads the source any more
			tokens.Del("source")
		}
	}
	reply := &adminpb.CheckConsistencyResponse{}
	for _, stored := range []config.Table{t.e.cfg.Source, t.e.cfg.Target} {
		side := t.sideOf(stored)
		if !tokens.Has(side) {
			continue
		}
		check := &adminpb.CheckConsistencyRequest{Name: stored.Name(), ConsistencyToken: tokens.Get(side), Mode: req.Mode}
		reply = &adminpb.CheckConsistencyResponse{}
		if err := t.proxy.invokeAdmin(ctx, tableAdmin+"CheckConsistency", check, reply); err != nil || !reply.Consistent {
			return reply, err
		}
	}
	return reply, nil
}
