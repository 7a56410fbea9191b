package bt

import (
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// Stats sums what Bigtable says that it has looked at, over several requests. A request that is cut
// short says nothing. It is safe for concurrent use.
type Stats struct{ RowsSeen, CellsSeen atomic.Int64 }

func (s *Stats) add(wire []byte) {
	var stats pb.RequestStats
	_ = proto.Unmarshal(wire, &stats) // what is malformed counts nothing
	seen := stats.GetFullReadStatsView().GetReadIterationStats()
	s.RowsSeen.Add(seen.GetRowsSeenCount())
	s.CellsSeen.Add(seen.GetCellsSeenCount())
}
