package layout_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

func ExampleNew() {
	m, err := layout.New(layout.Spec{Kind: "pack", SourceKey: "{tenant}#{user}#{period}", TargetKey: "{tenant}#{user}#"})
	if err != nil {
		log.Fatal(err)
	}
	slot, _ := m.Locate("acme#ann#2026-01")
	fmt.Printf("%+v\n", slot)

	ranges, _ := m.Cover(row.Prefix("acme#ann#"))
	fmt.Println("all of ann's periods are one row:", ranges[0].IsPoint())
	// Output:
	// {Row:acme#ann# Column:2026-01}
	// all of ann's periods are one row: true
}

func ExampleNewKeys() {
	keys, err := layout.NewKeys("{tenant}#{user}", "{hash(user)%4}#{tenant}#{user}")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(keys.Cover(row.Prefix("acme#")))
	// Output: [{0#acme# 0#acme$} {1#acme# 1#acme$} {2#acme# 2#acme$} {3#acme# 3#acme$}] <nil>
}

func ExampleUnpack() {
	value, err := layout.Pack(nil,
		[]row.Cell{{Family: "d", Qualifier: []byte("clicks"), Timestamp: 1000, Value: []byte("7")}})
	if err != nil {
		log.Fatal(err)
	}
	cells, err := layout.Unpack(nil, value)
	if err != nil {
		log.Fatal(err)
	}
	for _, c := range cells {
		fmt.Printf("%s:%s @%d = %s\n", c.Family, c.Qualifier, c.Timestamp, c.Value)
	}
	// Output: d:clicks @1000 = 7
}

// prefixed puts a prefix before the name of every family.
type prefixed struct {
	layout.Keys
	prefix string
}

func (p prefixed) Schema(s row.Schema) (row.Schema, error) {
	for i := range s.Families {
		s.Families[i].Name = p.prefix + s.Families[i].Name
	}
	return s, nil
}

func (p prefixed) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	for _, c := range source.Cells {
		c.Family = p.prefix + c.Family
		dst = append(dst, c)
	}
	return dst, nil
}

func (p prefixed) Decode(dst []row.Cell, _ string, stored []row.Cell) ([]row.Cell, error) {
	for _, c := range stored {
		c.Family = strings.TrimPrefix(c.Family, p.prefix)
		dst = append(dst, c)
	}
	return dst, nil
}

func ExampleRegister() {
	err := layout.Register("prefixed", 1, func(spec layout.Spec, keys layout.Keys) (layout.Layout, error) {
		return prefixed{Keys: keys, prefix: spec.Options["prefix"]}, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	m, err := layout.New(layout.Spec{
		Kind: "prefixed", SourceKey: "{tenant}#{user}", Options: map[string]string{"prefix": "v2-"},
	})
	if err != nil {
		log.Fatal(err)
	}
	source := row.Row{Key: "acme#ann", Cells: []row.Cell{{Family: "d", Value: []byte("7")}}}
	slot, _ := m.Locate(source.Key)
	stored, err := m.EncodeChecked(nil, slot, source)
	fmt.Println(stored[0].Family, err)
	// Output: v2-d <nil>
}
