package datadog

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/metrics"
)

const (
	maxTagPart    = 90 // a key, a value and a hash then fit Datadog's 200 characters
	maxEventTitle = 100
	maxEventText  = 4000
	ellipsis      = "…"
	hashMark      = "--"
	otherTenant   = "other"
	otherTag      = metrics.TagTenant + ":" + otherTenant
)

func formatTags(tags []metrics.Tag, tenant func(name string) string) []string {
	out := make([]string, 0, len(tags))
	for _, t := range tags {
		if t.Key == metrics.TagTenant {
			out = append(out, tenant(t.Value))
		} else if key, value := sanitize(t.Key), sanitize(t.Value); key != "" && value != "" {
			out = append(out, key+":"+value)
		}
	}
	return out
}

// tenantTag keeps a name that Datadog would store unchanged. Any other name gains a hash, or "Acme"
// and "acme" would merge; so does a name that could pass for a hashed one or for the overflow.
func tenantTag(name string) string {
	value := sanitize(name)
	if value != name || name == "" || name == otherTenant || strings.Contains(name, hashMark) {
		value = fmt.Sprintf("%s%s%010x", value, hashMark, xxhash.Sum64String(name)>>24)
	}
	return metrics.TagTenant + ":" + value
}

// sanitize returns text that cannot break a DogStatsD line, and that Datadog will not rewrite: lower
// case, with one underscore for each inner run of other characters.
func sanitize(s string) string {
	s = strings.ToLower(s[:min(len(s), maxTagPart)])
	if !strings.ContainsFunc(s, isSeparator) {
		return s
	}
	return strings.Join(strings.FieldsFunc(s, isSeparator), "_")
}

func isSeparator(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '.' && r != '/'
}

func eventTitle(s string) string {
	return eventText(strings.ReplaceAll(s, "\n", " "), maxEventTitle)
}

// eventText returns at most limit bytes of valid UTF-8. Look-alikes stand in for "@", with which a
// tenant's name could notify people, and for "|", which separates a line's fields.
func eventText(s string, limit int) string {
	s = strings.Map(func(r rune) rune {
		switch {
		case r == '@':
			return '＠'
		case r == '|':
			return '¦'
		case r == '\n' || unicode.IsGraphic(r):
			return r
		}
		return unicode.ReplacementChar
	}, s)
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit-len(ellipsis)], "") + ellipsis
}
