package serve

import (
	"slices"
	"strings"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/layout"
)

// Samples answers req from the split points of a whole table.
func Samples(req *pb.SampleRowKeysRequest, samples []bt.Sample) Replies {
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
	}
}

// InSourceOrder turns the target's split points into source keys. Each keeps the bytes that lay
// between it and the point before, so the offsets stay a fair measure under any layout.
func InSourceOrder(mapping *layout.Mapping, samples []bt.Sample) []bt.Sample {
	if mapping.Identity() || len(samples) == 0 {
		return samples
	}
	var out []bt.Sample
	var previous int64
	for _, s := range samples {
		if key, err := mapping.Source(layout.Slot{Row: s.Key}); err == nil && s.Key != "" {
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
