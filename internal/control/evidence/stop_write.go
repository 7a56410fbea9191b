package evidence

import (
	"context"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/row"
)

// LoadStopWrite returns each [Tally.StopWrite], by the name under which the log knows the tenant. It reads a cell or
// two for each, where [Load] reads dozens, so it can be called again and again.
func LoadStopWrite(ctx context.Context, c *control.Control, state *log.State) (map[string]Traffic, error) {
	totals := map[string]Traffic{}
	if state.Protocol < log.Protocol3 {
		return totals, nil
	}
	q := control.SumQuery{Keys: row.Prefix(sumsPrefix), Columns: []row.Range{row.Prefix(tallyColumns)}, Before: 1}
	found, err := newTotals(c, state).querySums(ctx, c, q, false)
	if err != nil {
		return nil, fmt.Errorf("read the proxies' errors at stop-write: %w", err)
	}
	for name, t := range found {
		if logged, isTenant := strings.CutPrefix(name, tenantColumn); isTenant {
			totals[logged] = t.StopWrite
		}
	}
	return totals, nil
}
