package eval_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// cells reads cells written as "family:qualifier@timestamp=value", separated by spaces.
func cells(text string) []row.Cell {
	var out []row.Cell
	for field := range strings.FieldsSeq(text) {
		family, rest, _ := strings.Cut(field, ":")
		qualifier, rest, _ := strings.Cut(rest, "@")
		stamp, value, _ := strings.Cut(rest, "=")
		ts, _ := strconv.ParseInt(stamp, 10, 64)
		out = append(out, row.Cell{Family: family, Qualifier: []byte(qualifier), Timestamp: ts, Value: []byte(value)})
	}
	return out
}

// show is the inverse of cells, with labels after a slash.
func show(list []row.Cell) string {
	var out []string
	for _, c := range list {
		text := fmt.Sprintf("%s:%s@%d=%s", c.Family, c.Qualifier, c.Timestamp, c.Value)
		out = append(out, strings.Join(append([]string{text}, c.Labels...), "/"))
	}
	return strings.Join(out, " ")
}

func parse[M proto.Message](t testing.TB, m M, text string) M {
	t.Helper()
	if err := prototext.Unmarshal([]byte(text), m); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return m
}
