package bt

import (
	"slices"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
)

func TestManyWritesAreDividedByTheServicesLimits(t *testing.T) {
	small := Set("d", nil, 0, nil)
	large := Set("d", nil, 0, make([]byte, 1<<20))
	entries := func(n, each int, mut *pb.Mutation) []Write {
		return slices.Repeat([]Write{{Key: "k", Mutations: slices.Repeat([]*pb.Mutation{mut}, each)}}, n)
	}
	for name, c := range map[string]struct {
		writes []Write
		want   int
	}{
		"none":                      {nil, 0},
		"just as many as fit":       {entries(4, MaxMutations/4, small), 4},
		"too many mutations":        {entries(5, MaxMutations/4, small), 4},
		"too many bytes":            {entries(5, 20, large), 3},
		"one that is past any size": {entries(2, 100, large), 1},
	} {
		if got := oneRequest(c.writes); got != c.want {
			t.Errorf("%s: one request takes %d, want %d", name, got, c.want)
		}
	}
}
