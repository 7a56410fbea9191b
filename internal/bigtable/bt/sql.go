package bt

import "strings"

// Mentions reports whether a SQL query holds table as a whole word, in any case.
func Mentions(query, table string) bool {
	inWord := func(r rune) bool {
		return r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
	}
	words := func(s string) string {
		return " " + strings.ToLower(strings.Join(strings.FieldsFunc(s, func(r rune) bool { return !inWord(r) }), " ")) + " "
	}
	return strings.Contains(words(query), words(table))
}
