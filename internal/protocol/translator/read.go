package translator

import (
	"context"
	"slices"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/reader"
	"github.com/btmigrate/btmigrate/internal/protocol/serve"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/row"
)

// heartbeatEvery is the least time between two heartbeats.
const heartbeatEvery = time.Second

func (t *Table) read(ctx context.Context, req *pb.ReadRowsRequest) (serve.Replies, error) {
	read, err := serve.Read(req)
	if err == nil {
		err = t.Follower.AdmitRead(ctx)
	}
	if err == nil && t.ForApplication {
		err = t.refuseSkipped(read.Ranges)
	}
	if err != nil {
		return nil, err
	}
	began := time.Now()
	read.Stats = serve.StatsFor(req)
	read.Heartbeats = serve.AcceptsHeartbeats(ctx)
	query := reader.Query{Read: read, Finished: true, Via: t.Stored.WithProfile(req.AppProfileId)}
	if !t.ForApplication && t.Mapper.Servable(read.Ranges) != nil {
		if query.Ranges, err = t.keysIn(ctx, read.Ranges); err != nil {
			return nil, err
		}
	}
	rows, err := t.Reader.Read(ctx, query)
	if err != nil {
		return nil, err
	}
	return serve.Rows(req, &entries{Rows: rows, spoke: began}, t.Mapper.Shape().Order, began, read.Stats), nil
}

func (t *Table) refuseSkipped(ranges []row.Range) error {
	for _, r := range ranges {
		tenant, single := t.Mapper.Tenants.OfPrefix(r.CommonPrefix())
		if r.IsPoint() {
			tenant, single = t.Mapper.Tenants.Of(r.Start)
		}
		if single && t.State.Of(tenant).Skipped {
			return writer.Skipped(tenant)
		}
	}
	return nil
}

// keysIn lists the rows of ranges that the layout has no order for. It reads the whole table to find them, which
// is why init takes only a small table with such a layout.
func (t *Table) keysIn(ctx context.Context, ranges []row.Range) ([]row.Range, error) {
	var keys []string
	err := reader.Each(t.Reader.Scan(ctx, []row.Range{{}}, bt.ReadOptions{}), func(e *reader.Entry) error {
		if row.Covers(ranges, e.Key) {
			keys = append(keys, e.Key)
		}
		return nil
	})
	slices.Sort(keys)
	return bt.Points(keys), err
}

// entries yields the rows of a finished table.
type entries struct {
	reader.Rows
	spoke time.Time // when it last returned a heartbeat
}

func (e *entries) Next() (row.Row, error) {
	for {
		found, err := e.Rows.Next()
		switch {
		case err != nil:
			return row.Row{}, err
		case found.Err != nil:
			return row.Row{}, found.Err
		case len(found.Cells) > 0:
			return found.Row, nil
		case found.Passed && time.Since(e.spoke) >= heartbeatEvery:
			e.spoke = time.Now()
			return row.Row{Key: found.Key}, nil
		}
	}
}

func (t *Table) sample(ctx context.Context, req *pb.SampleRowKeysRequest) (serve.Replies, error) {
	samples, err := t.Stored.WithProfile(req.AppProfileId).Samples(ctx)
	if err != nil {
		return nil, err
	}
	return serve.Samples(req, serve.InSourceOrder(t.Mapper.Layout, samples)), nil
}
