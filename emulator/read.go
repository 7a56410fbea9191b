package emulator

import (
	"cmp"
	"encoding/base64"
	"math"
	"slices"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

const (
	replyBytes = 256 << 10 // a reply ends with the row that reaches this size
	pageRows   = 128       // rows read under one hold of the table's lock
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
}

func (db *database) readRows(x *exchange, req *btpb.ReadRowsRequest) (replies, error) {
	if err := checkReadRequest(req, x.md); err != nil {
		return nil, err
	}
	t, tableErr := db.table(req.TableName)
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
		limit:   cmp.Or(int(req.RowsLimit), math.MaxInt),
		faultIn: cmp.Or(max(x.plan.AfterRows, 0), math.MaxInt),
	}
	return s.next, nil
}

func checkReadRequest(req *btpb.ReadRowsRequest, md metadata.MD) error {
	if req.RowsLimit < 0 {
		return invalid("rows_limit %d is negative", req.RowsLimit)
	}
	if req.Reversed && !announcesReverseScans(md) {
		return status.Error(codes.Unimplemented, "a reversed scan needs the reverse_scans flag in the bigtable-features header")
	}
	return checkLimit("bytes in a ReadRows request", proto.Size(req), maxReadRequestBytes)
}

func announcesReverseScans(md metadata.MD) bool {
	return slices.ContainsFunc(md["bigtable-features"], func(header string) bool {
		var flags btpb.FeatureFlags
		raw, err := base64.URLEncoding.DecodeString(header)
		return err == nil && proto.Unmarshal(raw, &flags) == nil && flags.ReverseScans
	})
}

func (s *scan) next() (proto.Message, error) {
	if s.faultIn == 0 {
		s.faultIn = math.MaxInt
		if err := s.x.interrupt(); err != nil {
			return nil, err
		}
	}
	var reply chunker
	for len(s.spans) > 0 && min(s.limit, s.faultIn) > 0 && reply.size < replyBytes {
		if err := s.x.server.alive(s.x.ctx); err != nil {
			return nil, err
		}
		rows, err := s.page(min(pageRows, s.limit, s.faultIn), replyBytes-reply.size)
		if err != nil {
			return nil, err
		}
		returned := 0
		for _, r := range rows {
			if r.cells = s.filter.apply(r); len(r.cells) > 0 {
				reply.add(r)
				returned++
			}
		}
		s.limit -= returned
		s.faultIn -= returned
		s.x.stats.read(len(rows), returned)
	}
	if len(reply.chunks) == 0 {
		return nil, nil
	}
	return &btpb.ReadRowsResponse{Chunks: reply.chunks}, nil
}

// page reads the next rows, and moves past them.
func (s *scan) page(maxRows, maxBytes int) (rows []row, err error) {
	err = s.table.view(func() (err error) {
		rows, err = loadRows(s.table.store, s.table.name, s.nextKeys(maxRows, maxBytes))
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
