package emulator

import (
	"cmp"
	"math"
	"slices"
	"time"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	replyBytes    = 256 << 10 // a reply ends with the row that reaches this size
	pageRows      = 128       // rows read under one hold of the table's lock
	heartbeatRows = 1000      // a scan that has passed over this many rows says how far it has come
)

// scan is a cursor over a row set. Between replies it holds no lock and no
// rows, only its position, so it sees whatever is written ahead of it.
type scan struct {
	x        *exchange
	table    *table
	filter   filter
	reversed bool
	spans    []span // what is left, in the order of reading
	limit    int    // rows until the request's limit
	faultIn  int    // rows until the injected fault
	patience int    // rows that one reply may pass over

	owesStats bool
	began     time.Time
	counts    btpb.ReadIterationStats
}

func (db *database) readRows(x *exchange, req *btpb.ReadRowsRequest) (replies, error) {
	if err := checkReadRequest(req, x.call.Features); err != nil {
		return nil, err
	}
	t, tableErr := db.tableOn(x.route, req.TableName)
	f, filterErr := compileFilter(req.Filter)
	spans, spansErr := spansOf(req.Rows)
	if err := cmp.Or(tableErr, filterErr, spansErr); err != nil {
		return nil, err
	}
	if req.Reversed {
		slices.Reverse(spans)
	}
	s := &scan{
		x: x, table: t, filter: f, reversed: req.Reversed, spans: spans,
		limit:    cmp.Or(int(req.RowsLimit), math.MaxInt),
		faultIn:  cmp.Or(max(x.plan.AfterRows, 0), math.MaxInt),
		patience: math.MaxInt,
	}
	if x.call.Features.GetLastScannedRowResponses() {
		s.patience = heartbeatRows
	}
	if req.RequestStatsView == btpb.ReadRowsRequest_REQUEST_STATS_FULL {
		s.owesStats = true
		s.began = time.Now()
	}
	return s.next, nil
}

func checkReadRequest(req *btpb.ReadRowsRequest, features *btpb.FeatureFlags) error {
	if req.RowsLimit < 0 {
		return invalid("rows_limit %d is negative", req.RowsLimit)
	}
	if req.Reversed && !features.GetReverseScans() {
		return status.Error(codes.Unimplemented,
			"a reversed scan needs the reverse_scans flag in the bigtable-features header")
	}
	return checkLimit("bytes in a ReadRows request", proto.Size(req), maxReadRequestBytes)
}

func (s *scan) next() (proto.Message, error) {
	if s.faultIn == 0 {
		s.faultIn = math.MaxInt
		if err := s.x.interrupt(); err != nil {
			return nil, err
		}
	}
	var reply chunker
	var lastScanned []byte
	passedOver := 0
	for s.hasMore() && reply.size < replyBytes && passedOver < s.patience {
		rows, err := s.page(min(pageRows, s.limit, s.faultIn), replyBytes-reply.size)
		if err != nil {
			return nil, err
		}
		if err := s.x.sleep(s.x.ctx, time.Duration(len(rows))*s.x.plan.RowLatency); err != nil {
			return nil, err
		}
		passedOver += len(rows) - s.filterInto(&reply, rows)
		if len(rows) > 0 {
			lastScanned = rows[len(rows)-1].key
		}
	}
	switch {
	case len(reply.chunks) > 0:
		return &btpb.ReadRowsResponse{Chunks: reply.chunks}, nil
	case s.hasMore():
		return &btpb.ReadRowsResponse{LastScannedRowKey: lastScanned}, nil
	case s.owesStats:
		s.owesStats = false
		return &btpb.ReadRowsResponse{RequestStats: s.requestStats()}, nil
	}
	return nil, nil
}

func (s *scan) hasMore() bool { return len(s.spans) > 0 && min(s.limit, s.faultIn) > 0 }

// filterInto adds to reply what the filter leaves of rows, and returns how many rows that is.
func (s *scan) filterInto(reply *chunker, rows []row) (returned int) {
	for _, r := range rows {
		s.counts.CellsSeenCount += int64(len(r.cells))
		r.cells = s.filter.apply(r)
		if len(r.cells) > 0 {
			s.counts.CellsReturnedCount += int64(len(r.cells))
			reply.add(r)
			returned++
		}
	}
	s.counts.RowsSeenCount += int64(len(rows))
	s.counts.RowsReturnedCount += int64(returned)
	s.limit -= returned
	s.faultIn -= returned
	s.x.stats.read(len(rows), returned)
	return returned
}

func (s *scan) requestStats() *btpb.RequestStats {
	return &btpb.RequestStats{StatsView: &btpb.RequestStats_FullReadStatsView{
		FullReadStatsView: &btpb.FullReadStatsView{
			ReadIterationStats:  &s.counts,
			RequestLatencyStats: &btpb.RequestLatencyStats{FrontendServerLatency: durationpb.New(time.Since(s.began))},
		},
	}}
}

// page reads the next rows, and moves past them.
func (s *scan) page(maxRows, maxBytes int) (rows []row, err error) {
	if key := singleKey(s.x.call.Request); key != nil && s.x.route.profile.inMemory() {
		s.spans = nil
		return s.table.readCached(s.x.route.profile, key)
	}
	err = s.table.view(func() (err error) {
		rows, err = s.table.loadRows(s.nextKeys(maxRows, maxBytes))
		return err
	})
	if s.reversed {
		slices.Reverse(rows)
	}
	return rows, err
}

func (s *scan) nextKeys(maxRows, maxBytes int) [][]byte {
	var keys [][]byte
	full := false
	for len(s.spans) > 0 {
		s.table.walk(s.spans[0], s.reversed, func(e entry) bool {
			keys = append(keys, e.key)
			maxBytes -= e.size
			full = len(keys) == maxRows || maxBytes <= 0
			return !full
		})
		if full {
			break
		}
		s.spans = s.spans[1:]
	}
	if full && s.reversed {
		s.spans[0].end = keys[len(keys)-1]
	} else if full {
		s.spans[0].start = successor(keys[len(keys)-1])
	}
	return keys
}
