package finished_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/finished"
)

func TestRulesAreReadAsCbtWritesThem(t *testing.T) {
	for written, want := range map[string]string{
		"never":                                          "never",
		" MaxAge = 48h ":                                 "maxage=2d",
		"maxage=1500ms":                                  "maxage=1500ms",
		"((maxversions=3))":                              "maxversions=3",
		"maxversions=1 || maxage=90m":                    "maxversions=1 or maxage=90m",
		"maxage=1d&&maxversions=2":                       "maxage=1d and maxversions=2",
		"maxage=1d or maxage=2d or maxage=3d":            "maxage=1d or maxage=2d or maxage=3d",
		"maxversions=9 or maxage=1d and maxversions=2":   "(maxversions=9 or maxage=1d) and maxversions=2",
		"maxversions=9 or (maxage=1d and maxversions=2)": "maxversions=9 or (maxage=1d and maxversions=2)",
	} {
		rule, err := finished.ParseRule(written)
		if got := finished.FormatRule(rule); err != nil || got != want {
			t.Errorf("%q was read as %q, %v; want %q", written, got, err, want)
		}
		if again, err := finished.ParseRule(want); err != nil || !reflect.DeepEqual(again, rule) {
			t.Errorf("%q does not read back: %+v, %v", want, again, err)
		}
	}
}

func TestBadRulesAreRefusedWithTheirCause(t *testing.T) {
	for written, want := range map[string]string{
		"":                          "ends too soon",
		"30d":                       "is not maxage",
		"maxage=30":                 "is no age",
		"maxage=0d":                 "is no age",
		"maxage=-1d":                "is no age",
		"maxage=9999999999d":        "is no age",
		"maxversions=0":             "no number of versions",
		"maxversions=99999999999":   "no number of versions",
		"maxage=1d maxversions=1":   "follows where",
		"maxage=1d | maxversions=1": "follows where",
		"maxage=1d or":              "ends too soon",
		"maxage=1d or never":        "is not maxage",
		"(maxage=1d":                "not closed",
		strings.Repeat("(", 1000):   "too deeply",
		strings.Repeat("maxage=1d or ", 40) + "maxage=1d": "more than 16 parts",
	} {
		_, err := finished.ParseRule(written)
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", written, err, want)
		}
	}
}
