package alert

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	pagerDutyURL  = "https://events.pagerduty.com"
	pagerDutyPath = "/v2/enqueue"

	pagerDutyMaxKey  = 255
	pagerDutyMaxText = 1024
	// With every byte escaped to six in JSON, this many details stay under an event's 512 KB.
	pagerDutyMaxDetails = 50
)

// pagerDuty posts to the Events API v2.
type pagerDuty struct {
	endpoint
	routingKey string
}

func newPagerDuty(routingKey, address string) (*pagerDuty, error) {
	u, err := parseURL(cmp.Or(address, pagerDutyURL))
	if err != nil {
		return nil, err
	}
	if u.Path == "" || u.Path == "/" {
		u.Path = pagerDutyPath
	}
	return &pagerDuty{endpoint: newEndpoint("PagerDuty", u.String(), routingKey), routingKey: routingKey}, nil
}

func (p *pagerDuty) send(ctx context.Context, a Alert) error {
	details := map[string]string{}
	names := slices.Sorted(maps.Keys(a.Details))
	for _, name := range names[:min(len(names), pagerDutyMaxDetails)] {
		details[printable(name, pagerDutyMaxKey)] = printable(a.Details[name], pagerDutyMaxText)
	}
	// Even an alert without a key needs one, or a retry would page twice.
	event := p.event("trigger", cmp.Or(a.Key, rand.Text()))
	event["payload"] = map[string]any{
		"summary":        printable(cmp.Or(strings.TrimSpace(a.Summary), a.Key, "btmigrate"), pagerDutyMaxText),
		"severity":       a.Severity.String(),
		"source":         "btmigrate",
		"custom_details": details,
	}
	return p.post(ctx, event)
}

func (p *pagerDuty) resolve(ctx context.Context, key string) error {
	if key == "" {
		return nil
	}
	return p.post(ctx, p.event("resolve", key))
}

func (p *pagerDuty) event(action, key string) map[string]any {
	// Cutting or cleaning a key could merge two incidents, so a key that needs it is hashed.
	if key != printable(key, pagerDutyMaxKey) {
		key = fmt.Sprintf("%x", sha256.Sum256([]byte(key)))
	}
	return map[string]any{"routing_key": p.routingKey, "event_action": action, "dedup_key": key}
}
