package setup

import (
	"context"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/protocol/scans"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/status"
)

// checkRanges puts the ranges that the application reads to the file's layout. It only warns, as they may be of
// other tenants than those that move, or of a release that has been replaced. The gate goes by each tenant's own.
func (lt *liveTables) checkRanges(ctx context.Context) status.Check {
	const name = "ranges"
	_, unordered := lt.m.Mapper.Layout.Cover(row.Range{})
	if unordered == nil {
		return passed(name, "the layout can serve any range")
	}
	verdicts, err := scans.Judge(ctx, lt.m.Tables, lt.m.Mapper.Layout)
	if err != nil {
		return warned(name, "not every range can be read from the target, and those in use are not known: %v", err)
	}
	var refused []string
	for _, v := range verdicts {
		if v.Refusal != nil {
			refused = append(refused, fmt.Sprintf("%v: %v", v, v.Refusal))
		}
	}
	switch {
	case len(refused) > 0:
		return warned(name, "the layout would refuse what the application reads, which shuts the gate before "+
			"switch-read, so change one of them before the backfill: %s", strings.Join(refused, "; and "))
	case len(verdicts) > 0:
		return passed(name, "the layout can serve the %s of range that proxies have seen so far, though not every range",
			text.Count(len(verdicts), "kind"))
	}
	return warned(name, "not every range can be read from the target, and one that the application asks for shuts "+
		"the gate; no proxy has seen a range so far: %v", unordered)
}
