package eval

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"rsc.io/binaryregexp"
	"rsc.io/binaryregexp/syntax"
)

// maxInstructions bounds the compiled size of all the regexes of one filter. Counted repetition
// would otherwise let 20 KB of pattern take a gigabyte.
const maxInstructions = 100_000

// pattern is an RE2 regex that must match the whole of a string of raw bytes.
type pattern struct {
	literal string // the only match, when re is nil
	re      *binaryregexp.Regexp
}

func (p *pattern) match(b []byte) bool {
	if p.re == nil {
		return string(b) == p.literal
	}
	return p.re.Match(b)
}

func (p *pattern) matchString(s string) bool {
	if p.re == nil {
		return s == p.literal
	}
	return p.re.MatchString(s)
}

// patterns compiles the regexes of one filter.
type patterns struct{ instructions int }

// compile's errors name the field but not the pattern, which may quote a cell's value.
func (ps *patterns) compile(field string, expr []byte) (*pattern, error) {
	text := latin1(expr)
	if escapesPastByte(text) {
		return nil, invalid(`filter: %s: invalid regex: it matches raw bytes, so no escape may be above \xff`, field)
	}
	// Parsed alone first, because the anchoring group would make "a)(b" valid.
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return nil, badPattern(field, err)
	}
	ps.instructions += instructions(tree)
	if ps.instructions > maxInstructions {
		return nil, invalid("filter: %s: the regex is too large once its repetitions are expanded", field)
	}
	if literal, ok := literalOf(tree); ok {
		return &pattern{literal: literal}, nil
	}
	re, err := binaryregexp.Compile(`\A(?:` + text + `)\z`)
	if err != nil { // an open \Q has swallowed the end of the group
		re, err = binaryregexp.Compile(`\A(?:` + text + `\E)\z`)
	}
	if err != nil {
		return nil, badPattern(field, err)
	}
	return &pattern{re: re}, nil
}

func (ps *patterns) rowKey(expr []byte) (*pattern, error) {
	if len(expr) == 0 {
		return nil, invalid("filter: row_key_regex_filter must not be empty")
	}
	return ps.compile("row_key_regex_filter", expr)
}

func badPattern(field string, err error) error {
	if e, ok := errors.AsType[*syntax.Error](err); ok {
		return invalid("filter: %s: invalid regex: %s", field, e.Code)
	}
	return invalid("filter: %s: invalid regex", field)
}

// escapes finds each escape of a regex, and captures the start of one above \xff.
var escapes = regexp.MustCompile(`(?s)\\Q.*?(?:\\E|$)|(\\x\{0*[1-9a-fA-F][[:xdigit:]]{2})|\\.`)

// escapesPastByte finds what RE2 refuses in byte mode but Go's parser accepts, and can spend
// seconds folding the case of.
func escapesPastByte(text string) bool {
	return strings.Contains(text, `\x{`) &&
		slices.ContainsFunc(escapes.FindAllStringSubmatch(text, -1), func(m []string) bool { return m[1] != "" })
}

// latin1 spells each byte as the character of that number, which is how the parser names a byte.
func latin1(b []byte) string {
	runes := make([]rune, len(b))
	for i, c := range b {
		runes[i] = rune(c)
	}
	return string(runes)
}

func literalOf(tree *syntax.Regexp) (string, bool) {
	if tree.Op != syntax.OpLiteral || tree.Flags&syntax.FoldCase != 0 {
		return "", false
	}
	b := make([]byte, len(tree.Rune))
	for i, r := range tree.Rune {
		if r < 0 || r > 0xff {
			return "", false
		}
		b[i] = byte(r)
	}
	return string(b), true
}

// instructions estimates the size of tree's program, up to just past the limit.
func instructions(tree *syntax.Regexp) int {
	n := 1
	if tree.Op == syntax.OpLiteral {
		n = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		n += instructions(sub)
	}
	if tree.Op == syntax.OpRepeat {
		n *= max(tree.Min, tree.Max, 1)
	}
	return min(n, maxInstructions+1)
}
