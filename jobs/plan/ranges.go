package plan

import (
	"context"
	"time"

	"github.com/btmigrate/btmigrate/internal/protocol"
	"github.com/btmigrate/btmigrate/internal/protocol/scans"
)

// RangeKind is a kind of range that proxies have seen the application read, for any tenant and at any stage.
type RangeKind struct {
	// Within is the part of the source's key template that the ranges fix, such as "{tenant}#{user}#...".
	Within string `json:"within"`
	// Services read them, and Last is when one last did, to within two hours.
	Services []string  `json:"services"`
	Last     time.Time `json:"last"`
	// Refusal says why the configuration's layout cannot serve them. It is empty if it can.
	Refusal string `json:"refusal,omitempty"`
}

// judgeRanges puts what proxies have seen to the configuration's layout.
func judgeRanges(ctx context.Context, m *protocol.Migration) (kinds []RangeKind, err error) {
	verdicts, err := scans.Judge(ctx, m.Tables, m.Mapper.Layout)
	for _, v := range verdicts {
		kind := RangeKind{Within: v.Kind.String(), Services: v.Services, Last: v.Last}
		if v.Refusal != nil {
			kind.Refusal = v.Refusal.Error()
		}
		kinds = append(kinds, kind)
	}
	return kinds, err
}
