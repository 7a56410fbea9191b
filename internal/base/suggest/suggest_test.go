package suggest_test

import (
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/suggest"
)

func TestACommandCanBePasted(t *testing.T) {
	plain, named := config.Config{}, config.Config{File: "my users.yaml"}
	many := strings.Split("a b c d e f g h i j k", " ")
	for got, want := range map[string]string{
		suggest.Init.Line(plain):                                     "migratectl init",
		suggest.Verify.For(named, []string{"*"}):                     "migratectl -f 'my users.yaml' verify '*'",
		suggest.Advance.For(plain, []string{"-x"}, "--to verify"):    "migratectl advance --to verify -- -x",
		suggest.Advance.For(plain, many, "--to verify"):              "migratectl advance TENANT... --to verify",
		suggest.Hold.For(plain, []string{"\x00\x00\x01", "-a", "*"}): "migratectl hold --encoding hex 000001 2d61 '*'",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
