package probe

import (
	"errors"
	"io"
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

func scanOrder(t *trial) { checkScans(t, false) }

func reverseScans(t *trial) { checkScans(t, true) }

func checkScans(t *trial, reversed bool) {
	keys := []string{"\x00", "a", "a\x00", "a!", "a#", "b", "c", "\x80", "\xff", "\xff\xff"}
	t.fill(keys...)
	between := func(start, end string) row.Range { return row.Range{Start: t.prefix + start, End: t.prefix + end} }
	for _, ranges := range [][]row.Range{
		t.all(),
		{between("a", "c")},
		{between("a\x00", "c\x00")}, // sent with an open start and a closed end
		{row.Point(t.prefix + "a"), between("a#", "c"), row.Point(t.prefix + "d"), row.Point(t.prefix + "\xff")},
	} {
		outside := func(key string) bool { return !row.Covers(ranges, t.prefix+key) }
		want := slices.DeleteFunc(slices.Clone(keys), outside)
		if reversed {
			slices.Reverse(want)
		}
		for _, page := range []int64{0, 2} {
			read := bt.Read{Ranges: ranges, Reversed: reversed, ReadOptions: bt.ReadOptions{Page: page}}
			if got := t.keysOf(t.scan(read)); !slices.Equal(got, want) {
				t.failf("a scan returned %q and not %q", got, want)
			}
		}
	}
}

// heartbeats cannot make the service send one, and checks those that it does send. A scan that is
// resumed from a heartbeat would otherwise miss rows.
func heartbeats(t *trial) {
	t.fill(numbered(3000)...)
	everyThousandth := &pb.RowFilter{Filter: &pb.RowFilter_RowKeyRegexFilter{RowKeyRegexFilter: []byte(`.*999`)}}
	all := &pb.RowRange{
		StartKey: &pb.RowRange_StartKeyClosed{StartKeyClosed: []byte(t.prefix)},
		EndKey:   &pb.RowRange_EndKeyOpen{EndKeyOpen: []byte(row.Prefix(t.prefix).End)},
	}
	req := &pb.ReadRowsRequest{Rows: &pb.RowSet{RowRanges: []*pb.RowRange{all}}, Filter: everyThousandth}
	var reached string
	reach := func(key []byte) {
		if len(key) > 0 && string(key) < reached {
			t.failf("a scan went from %q back to %q", reached, key)
		}
		reached = max(reached, string(key))
	}
	beats := 0
	for _, res := range t.replies(req) {
		for _, chunk := range res.Chunks {
			reach(chunk.RowKey)
		}
		if len(res.LastScannedRowKey) > 0 {
			beats++
			reach(res.LastScannedRowKey)
		}
	}
	t.notef("%d seen", beats)
}

func splitPoints(t *trial) {
	samples, err := bt.Retry(t.ctx, timeout, t.table.Samples)
	t.must("SampleRowKeys", err)
	for i := 1; i < len(samples); i++ {
		before, after := samples[i-1], samples[i]
		keysInOrder := before.Key != "" && (after.Key == "" || before.Key < after.Key)
		if !keysInOrder || after.Offset < before.Offset {
			t.failf("%.40q at offset %d follows %.40q at %d", after.Key, after.Offset, before.Key, before.Offset)
		}
	}
	for _, split := range splits {
		if !slices.ContainsFunc(samples, func(s bt.Sample) bool { return s.Key == split }) {
			t.warnf("the table is not split at %q as was asked, so a backfill may begin on few tablets", split)
		}
	}
}

func requestStats(t *trial) {
	t.fill("a", "b", "c")
	rows := &pb.RowSet{RowKeys: [][]byte{[]byte(t.prefix + "a"), []byte(t.prefix + "b")}}
	var stats *pb.ReadIterationStats
	req := &pb.ReadRowsRequest{Rows: rows, RequestStatsView: pb.ReadRowsRequest_REQUEST_STATS_FULL}
	for _, res := range t.replies(req) {
		if res.RequestStats != nil {
			stats = res.RequestStats.GetFullReadStatsView().GetReadIterationStats()
		}
	}
	switch {
	case stats == nil:
		t.failf("the read returned no statistics")
	case stats.RowsReturnedCount != 2 || stats.CellsReturnedCount != 2:
		t.failf("the statistics of a read of two rows with a cell each are {%s}", strings.TrimSpace(stats.String()))
	}
}

// replies returns a read's messages as they came, for what a scanner passes over.
func (t *trial) replies(req *pb.ReadRowsRequest) (replies []*pb.ReadRowsResponse) {
	req.TableName = t.table.Name
	req.AppProfileId = t.table.Profile
	stream, err := pb.NewBigtableClient(t.conn).ReadRows(t.table.Outgoing(t.ctx), req)
	for err == nil {
		var res *pb.ReadRowsResponse
		res, err = stream.Recv()
		if err == nil {
			replies = append(replies, res)
		}
	}
	if !errors.Is(err, io.EOF) {
		t.must("a read", err)
	}
	return replies
}
