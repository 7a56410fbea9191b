package finished

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/row"
)

// Bigtable takes a rule of at most 500 bytes, and these bounds keep within that.
const (
	mostTerms = 16
	deepest   = 8
)

var (
	ruleWords = regexp.MustCompile(`&&|\|\||[()=]|[^\s()=&|]+|\S`)
	ageSyntax = regexp.MustCompile(`^(\d+)(ms|s|m|h|d)$`)
	// units are those of an age, longest first.
	units = []struct {
		name   string
		length time.Duration
	}{{"d", 24 * time.Hour}, {"h", time.Hour}, {"m", time.Minute}, {"s", time.Second}, {"ms", time.Millisecond}}
)

// ParseRule reads a GC rule as cbt takes it: "never", "maxversions=2", "maxage=30d", or several joined by "or"
// (a cell goes if any says so) and "and" (if all do). Those bind from left to right, and parentheses group.
func ParseRule(text string) (row.GCRule, error) {
	p := &ruleParser{words: ruleWords.FindAllString(strings.ToLower(text), -1)}
	if len(p.words) == 1 && p.words[0] == "never" {
		return row.GCRule{}, nil
	}
	rule, err := p.expression()
	if err == nil && len(p.words) > 0 {
		err = fmt.Errorf("%q follows where \"and\" or \"or\" should", p.words[0])
	}
	if err == nil {
		err = checkRule(rule)
	}
	if err != nil {
		return row.GCRule{}, fmt.Errorf("%w: GC rule %.80q: %w; write one such as maxage=30d, "+
			"\"maxversions=1 or maxage=12h\" or never", config.ErrInvalid, text, err)
	}
	return rule, nil
}

type ruleParser struct {
	words []string
	depth int
}

func (p *ruleParser) next() (word string) {
	if len(p.words) > 0 {
		word = p.words[0]
		p.words = p.words[1:]
	}
	return word
}

func (p *ruleParser) expression() (row.GCRule, error) {
	rule, err := p.term()
	for last := ""; err == nil && len(p.words) > 0; {
		join := map[string]string{"and": "and", "&&": "and", "or": "or", "||": "or"}[p.words[0]]
		if join == "" {
			break
		}
		p.next()
		var right row.GCRule
		right, err = p.term()
		switch {
		case join == "or" && last == join:
			rule.Union = append(rule.Union, right)
		case join == "or":
			rule = row.GCRule{Union: []row.GCRule{rule, right}}
		case last == join:
			rule.Intersection = append(rule.Intersection, right)
		default:
			rule = row.GCRule{Intersection: []row.GCRule{rule, right}}
		}
		last = join
	}
	return rule, err
}

func (p *ruleParser) term() (row.GCRule, error) {
	word := p.next()
	switch {
	case word == "(" && p.depth == deepest:
		return row.GCRule{}, errors.New("it is nested too deeply")
	case word == "(":
		p.depth++
		rule, err := p.expression()
		p.depth--
		if err == nil && p.next() != ")" {
			err = errors.New("a parenthesis is not closed")
		}
		return rule, err
	case word == "":
		return row.GCRule{}, errors.New("it ends too soon")
	case (word != "maxage" && word != "maxversions") || p.next() != "=":
		return row.GCRule{}, fmt.Errorf("%q is not maxage=AGE or maxversions=N", word)
	case word == "maxage":
		return parseAge(p.next())
	}
	value := p.next()
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n < 1 {
		return row.GCRule{}, fmt.Errorf("%q is no number of versions from 1 up", value)
	}
	return row.GCRule{MaxVersions: int(n)}, nil
}

func parseAge(value string) (row.GCRule, error) {
	parts := ageSyntax.FindStringSubmatch(value)
	for _, unit := range units {
		if parts == nil || parts[2] != unit.name {
			continue
		}
		n, err := strconv.ParseInt(parts[1], 10, 64)
		if err == nil && n > 0 && n <= math.MaxInt64/int64(unit.length) {
			return row.GCRule{MaxAge: time.Duration(n) * unit.length}, nil
		}
	}
	return row.GCRule{}, fmt.Errorf("%q is no age from 1ms to 292 years, as a whole number of ms, s, m, h or d", value)
}

// checkRule returns an error for a rule that Bigtable would not take.
func checkRule(rule row.GCRule) error {
	terms := 0
	var check func(rule row.GCRule) error
	check = func(rule row.GCRule) error {
		parts := append(rule.Union[:len(rule.Union):len(rule.Union)], rule.Intersection...)
		kinds := min(len(rule.Union), 1) + min(len(rule.Intersection), 1)
		if rule.MaxAge != 0 {
			kinds++
		}
		if rule.MaxVersions != 0 {
			kinds++
		}
		terms++
		switch {
		case kinds != 1:
			return errors.New("each part must have exactly one of an age, versions, a union and an intersection")
		case rule.MaxVersions < 0 || rule.MaxVersions > math.MaxInt32:
			return fmt.Errorf("%d is no number of versions", rule.MaxVersions)
		case rule.MaxAge != 0 && rule.MaxAge < time.Millisecond:
			return fmt.Errorf("the age %v is less than a millisecond", rule.MaxAge)
		case terms > mostTerms:
			return fmt.Errorf("it has more than %d parts", mostTerms)
		}
		for _, part := range parts {
			if err := check(part); err != nil {
				return err
			}
		}
		return nil
	}
	if rule.IsZero() {
		return nil
	}
	return check(rule)
}

// FormatRule is the inverse of [ParseRule].
func FormatRule(rule row.GCRule) string {
	parts, join := rule.Union, " or "
	switch {
	case rule.IsZero():
		return "never"
	case rule.MaxVersions > 0:
		return "maxversions=" + strconv.Itoa(rule.MaxVersions)
	case rule.MaxAge > 0:
		return "maxage=" + formatAge(rule.MaxAge)
	case len(parts) == 0:
		parts = rule.Intersection
		join = " and "
	}
	words := make([]string, len(parts))
	for i, part := range parts {
		words[i] = FormatRule(part)
		if len(part.Union)+len(part.Intersection) > 1 {
			words[i] = "(" + words[i] + ")"
		}
	}
	return strings.Join(words, join)
}

func formatAge(age time.Duration) string {
	for _, unit := range units {
		if age%unit.length == 0 {
			return strconv.FormatInt(int64(age/unit.length), 10) + unit.name
		}
	}
	return age.String()
}
