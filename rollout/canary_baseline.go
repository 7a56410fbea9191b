package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

const (
	baselineKey    = "canary"
	baselineFormat = 1
)

// baseline is the errors at stop-write that a person has seen to: the totals as the first rollout found them once the
// canary's holds had been lifted. It has every tenant with errors, as one fault harms more than those that were held.
type baseline struct {
	Format int `json:"format"`
	// Release is the entry that lifted the last hold.
	Release int64           `json:"release"`
	Tenants []tenantTraffic `json:"tenants"`
}

type tenantTraffic struct {
	Name text.Bytes `json:"name"`
	evidence.Traffic
}

func newBaseline(release int64, totals traffic) baseline {
	b := baseline{Format: baselineFormat, Release: release}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		if totals[name].Failures > 0 {
			b.Tenants = append(b.Tenants, tenantTraffic{Name: text.Bytes(name), Traffic: totals[name]})
		}
	}
	return b
}

func (b baseline) encode() []byte {
	data, _ := json.Marshal(b) // numbers and escaped text cannot fail
	return data
}

func decodeBaseline(data []byte) (b baseline, err error) {
	if len(data) > 0 {
		err = versioned.Unmarshal(data, &b, &b.Format, baselineFormat)
	}
	return b, err
}

func (b baseline) traffic() traffic {
	totals := traffic{}
	for _, t := range b.Tenants {
		totals[string(t.Name)] = t.Traffic
	}
	return totals
}

// loadBaseline first stores totals as the baseline, if a hold has been lifted since the last was.
func loadBaseline(ctx context.Context, c *control.Control, state *log.State, totals traffic) (baseline, error) {
	var release int64
	for _, s := range state.All() {
		release = max(release, s.ResumedSeq)
	}
	if release == 0 {
		return baseline{}, nil
	}
	for {
		rec, err := c.Get(ctx, baselineKey)
		if err != nil {
			return baseline{}, err
		}
		b, err := decodeBaseline(rec.Value)
		if err != nil {
			return baseline{}, fmt.Errorf("read which errors at stop-write were seen to: %w", err)
		}
		if b.Release >= release {
			return b, nil
		}
		b = newBaseline(release, totals)
		if _, err := c.Swap(ctx, rec, b.encode()); !errors.Is(err, control.ErrConflict) {
			return b, err
		}
	}
}
