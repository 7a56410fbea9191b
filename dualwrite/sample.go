package dualwrite

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/tenants"
)

// either asks the table that holds most rows: the source until everyone has stopped writing to it.
// If some tenants have and the source fails, as when it has been switched off, it asks the target.
func (e *engine) either(source, target func() error) error {
	look, err := e.look()
	if err != nil {
		return err
	}
	if look.Rung(tenants.Everyone) >= tenants.RungStopWrite {
		return target()
	}
	err = source()
	if err != nil && e.rungs.At(look.State).All.Any(tenants.RungStopWrite, tenants.RungFinished) && target() == nil {
		return nil
	}
	return err
}

func (e *engine) ping(ctx context.Context, req *pb.PingAndWarmRequest) error {
	ping := func(t *bt.Table, instance, profile string) error {
		ctx := metadata.NewOutgoingContext(ctx, bt.Headers("name", instance, profile))
		_, err := pb.NewBigtableClient(t.Conn()).PingAndWarm(ctx,
			&pb.PingAndWarmRequest{Name: instance, AppProfileId: profile})
		return err
	}
	return e.either(
		func() error { return ping(e.tables.Stored, req.Name, e.accessOf(req.AppProfileId).own.Profile) },
		func() error {
			return ping(e.tables.Target, e.cfg.Target.InstanceName(), e.accessOf(req.AppProfileId).target.Profile)
		},
	)
}

func (e *engine) sample(ctx context.Context, req *pb.SampleRowKeysRequest) (replies, error) {
	var samples []bt.Sample
	err := e.either(func() (err error) {
		samples, err = e.accessOf(req.AppProfileId).own.Samples(ctx)
		return err
	}, func() (err error) {
		samples, err = e.accessOf(req.AppProfileId).target.Samples(ctx)
		samples = serve.InSourceOrder(e.mapper.Layout, samples)
		return err
	})
	if err != nil {
		return nil, err
	}
	return serve.Samples(req, samples), nil
}
