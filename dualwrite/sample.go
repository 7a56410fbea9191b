package dualwrite

import (
	"context"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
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
	if err != nil && e.rungs.At(look.State).All.Has(tenants.RungStopWrite) && target() == nil {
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
		func() error { return ping(e.tables.Source, req.Name, e.accessOf(req.AppProfileId).own.Profile) },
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
		samples = e.inSourceOrder(samples)
		return err
	})
	if err != nil {
		return nil, err
	}
	bounds := bt.Range(req.RowRange)
	var messages []*pb.SampleRowKeysResponse
	var before int64 // the offset at which the range starts
	for _, s := range samples {
		if s.Key != "" && s.Key <= bounds.Start {
			before = s.Offset
			continue
		}
		last := s.Key == "" || !bounds.Contains(s.Key)
		if last {
			s.Key = strings.TrimSuffix(bounds.End, "\x00")
		}
		messages = append(messages, &pb.SampleRowKeysResponse{RowKey: []byte(s.Key), OffsetBytes: s.Offset - before})
		if last {
			break
		}
	}
	return &listed[*pb.SampleRowKeysResponse]{
		messages: messages,
		move: func(to, from *pb.SampleRowKeysResponse) {
			to.RowKey = from.RowKey
			to.OffsetBytes = from.OffsetBytes
		},
	}, nil
}

// inSourceOrder turns the target's split points into source keys. Each keeps the bytes that lay
// between it and the point before, so the offsets stay a fair measure under any layout.
func (e *engine) inSourceOrder(samples []bt.Sample) []bt.Sample {
	if e.mapper.Layout.Identity() || len(samples) == 0 {
		return samples
	}
	var out []bt.Sample
	var previous int64
	for _, s := range samples {
		if key, err := e.mapper.Layout.Source(layout.Slot{Row: s.Key}); err == nil && s.Key != "" {
			out = append(out, bt.Sample{Key: key, Offset: s.Offset - previous})
			previous = s.Offset
		}
	}
	slices.SortFunc(out, func(a, b bt.Sample) int { return strings.Compare(a.Key, b.Key) })
	for i := 1; i < len(out); i++ {
		out[i].Offset += out[i-1].Offset
	}
	return append(out, bt.Sample{Offset: samples[len(samples)-1].Offset})
}
