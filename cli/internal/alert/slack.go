package alert

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

const (
	slackMaxText   = 3000 // of a section
	slackMaxDetail = 500  // so that one long detail leaves room for the others
)

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slack posts to an incoming webhook.
type slack struct {
	endpoint
	open sync.Map // key to summary, of the alerts sent and not yet resolved
}

func newSlack(webhook string) (*slack, error) {
	u, err := parseURL(webhook)
	if err != nil {
		return nil, err
	}
	// The secret is the path, which a reply might quote in whole or in part.
	secrets := append([]string{webhook}, strings.Split(u.Path, "/")...)
	return &slack{endpoint: newEndpoint("Slack", webhook, secrets...)}, nil
}

func (s *slack) send(ctx context.Context, a Alert) error {
	var details []string
	for _, name := range slices.Sorted(maps.Keys(a.Details)) {
		details = append(details, printable(name+": "+a.Details[name], slackMaxDetail))
	}
	summary := cmp.Or(a.Summary, a.Key)
	if err := s.post(ctx, slackMessage(fmt.Sprintf("[%s] %s", a.Severity, summary), details)); err != nil {
		return err
	}
	if a.Key != "" {
		s.open.Store(a.Key, summary)
	}
	return nil
}

func (s *slack) resolve(ctx context.Context, key string) error {
	summary, ok := s.open.Load(key)
	if !ok {
		return nil
	}
	if err := s.post(ctx, slackMessage(fmt.Sprint("[resolved] ", summary), nil)); err != nil {
		return err
	}
	s.open.Delete(key)
	return nil
}

// slackMessage shows its text in plain_text blocks, where Slack looks for no markup, mention or
// link. The top-level text is only what a notification shows.
func slackMessage(headline string, details []string) any {
	escape := func(s string) string { return cut(slackEscaper.Replace(s), slackMaxText) }
	section := func(text string) any {
		return map[string]any{"type": "section", "text": map[string]any{"type": "plain_text", "text": text, "emoji": false}}
	}
	headline = escape(printable(headline, slackMaxText))
	blocks := []any{section(headline)}
	if len(details) > 0 {
		blocks = append(blocks, section(escape(strings.Join(details, "\n"))))
	}
	return map[string]any{
		"text": headline, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
	}
}
