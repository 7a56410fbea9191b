// Package alert tells people about failed jobs, missed deadlines and rollbacks, through Slack and
// PagerDuty. The webhook URL and the routing key are secrets, and no error from here holds either.
package alert

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"
)

const (
	envSlackWebhook = "BTMIGRATE_SLACK_WEBHOOK"
	envPagerDutyKey = "BTMIGRATE_PAGERDUTY_KEY"
	envPagerDutyURL = "BTMIGRATE_PAGERDUTY_URL"
)

// Severity says how soon somebody must look.
type Severity int

// The severities.
const (
	Warning  Severity = iota // look later
	Critical                 // look now
)

// String returns "warning" or "critical".
func (s Severity) String() string {
	if s == Warning {
		return "warning"
	}
	return "critical"
}

// Alert is one piece of bad news. Its texts may hold any bytes, and are cut to fit each channel.
type Alert struct {
	// Key names the problem. PagerDuty folds alerts with one key into one incident.
	Key      string
	Summary  string
	Severity Severity
	Details  map[string]string
}

type channel interface {
	send(ctx context.Context, a Alert) error
	resolve(ctx context.Context, key string) error
}

// Notifier sends alerts to every configured channel. It is safe for concurrent use. A nil or zero
// Notifier does nothing.
type Notifier struct{ channels []channel }

// FromEnv configures a Notifier from BTMIGRATE_SLACK_WEBHOOK, BTMIGRATE_PAGERDUTY_KEY and
// BTMIGRATE_PAGERDUTY_URL, all of them optional.
func FromEnv(getenv func(string) string) (*Notifier, error) {
	// A secret that comes from a file often ends in a newline.
	get := func(name string) string { return strings.TrimSpace(getenv(name)) }
	n := new(Notifier)
	if webhook := get(envSlackWebhook); webhook != "" {
		c, err := newSlack(webhook)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", envSlackWebhook, err)
		}
		n.channels = append(n.channels, c)
	}
	key, address := get(envPagerDutyKey), get(envPagerDutyURL)
	if key == "" && address != "" {
		return nil, fmt.Errorf("%s is set without %s, so nobody would be paged", envPagerDutyURL, envPagerDutyKey)
	}
	if key != "" {
		c, err := newPagerDuty(key, address)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", envPagerDutyURL, err)
		}
		n.channels = append(n.channels, c)
	}
	return n, nil
}

// Send delivers an alert, with retries, and returns within 30 seconds. To report that work was
// cancelled or timed out, pass a context that is still live, such as [context.WithoutCancel] gives.
func (n *Notifier) Send(ctx context.Context, a Alert) error {
	return n.each(func(c channel) error { return c.send(ctx, a) })
}

// Resolve ends the alert with this key. It is harmless if there is none: Slack hears of it only if
// this Notifier sent the alert.
func (n *Notifier) Resolve(ctx context.Context, key string) error {
	return n.each(func(c channel) error { return c.resolve(ctx, key) })
}

// each works on the channels side by side, so that one that is down cannot delay a page.
func (n *Notifier) each(do func(channel) error) error {
	if n == nil {
		return nil
	}
	errs := make([]error, len(n.channels))
	var wg sync.WaitGroup
	for i, c := range n.channels {
		wg.Go(func() { errs[i] = do(c) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// printable returns s as one line of valid UTF-8, of at most limit bytes.
func printable(s string, limit int) string {
	s = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsGraphic(r):
			return r
		}
		return unicode.ReplacementChar
	}, s)
	return cut(s, limit)
}

func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len("…")], "") + "…"
}
