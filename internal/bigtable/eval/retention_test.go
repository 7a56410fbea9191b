package eval

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/row"
)

func randomRule(rng *rand.Rand, depth int) row.GCRule {
	switch kind := rng.IntN(3 + 2*min(depth, 1)); kind {
	case 0:
		return row.GCRule{}
	case 1:
		return row.GCRule{MaxVersions: 1 + rng.IntN(4)}
	case 2:
		return row.GCRule{MaxAge: time.Duration(1+rng.IntN(4)) * time.Second}
	case 3:
		return row.GCRule{Union: []row.GCRule{randomRule(rng, depth-1), randomRule(rng, depth-1)}}
	default:
		return row.GCRule{Intersection: []row.GCRule{randomRule(rng, depth-1), randomRule(rng, depth-1)}}
	}
}

func TestBandsAndKeepsMoreAgreeWithCollect(t *testing.T) {
	rng, now := rand.New(rand.NewPCG(1, 2)), time.UnixMicro(100_000_400)
	for range 2000 {
		a, b := randomRule(rng, 3), randomRule(rng, 3)
		bands, more := Bands(a, now), false
		for newer := range 6 {
			for stamp := int64(94_000_000); stamp < 102_000_000; stamp += 500_000 {
				for _, stamp := range []int64{stamp, stamp + 1000} {
					kept := !collects(&a, newer, stamp, now.UnixMicro())
					more = more || (kept && collects(&b, newer, stamp, now.UnixMicro()))
					holding := slices.DeleteFunc(slices.Clone(bands), func(band Band) bool {
						return stamp < band.Start || (band.End != 0 && stamp >= band.End) ||
							(band.Versions != 0 && newer >= band.Versions)
					})
					if len(holding) > 1 || (len(holding) == 1) != kept {
						t.Fatalf("rule %+v: version %d at %d is kept: %v, but lies in %v", a, newer, stamp, kept, holding)
					}
				}
			}
		}
		if KeepsMore(a, b) != more {
			t.Fatalf("KeepsMore(%+v, %+v) = %v", a, b, !more)
		}
	}
}
