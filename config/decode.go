package config

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Aliases let a small file stand for a huge or endless one, so their expansion is bounded.
const (
	maxValues     = 1_000_000
	maxTextBytes  = 16 << 20
	maxMergeDepth = 16
)

// decoder fills a Config from YAML nodes. The YAML library's own decoding is not used because it
// drops a tenant named null, reads 010 as 8 and 1.5 as the integer 1, and reports errors in terms
// of Go types rather than keys.
type decoder struct {
	lines  map[string]int // of each key, by path
	values int
	bytes  int // of the keys and values so far
}

// lineOf returns the line of the key at path, or else of the nearest key that encloses it.
func (d *decoder) lineOf(path string) int {
	for path != "" && d.lines[path] == 0 {
		path = path[:max(strings.LastIndexAny(path, ".["), 0)]
	}
	return d.lines[path]
}

func errorAt(n *yaml.Node, path, format string, args ...any) error {
	return &problem{line: n.Line, path: path, err: fmt.Errorf(format, args...)}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// follow resolves an alias, and counts the value.
func (d *decoder) follow(n *yaml.Node, path string) (*yaml.Node, error) {
	value := n
	if n.Kind == yaml.AliasNode {
		value = n.Alias
	}
	return value, d.count(n, path, 1, len(value.Value))
}

// count adds to what the file has expanded to, and refuses it once that is too much.
func (d *decoder) count(at *yaml.Node, path string, values, bytes int) error {
	d.values += values
	d.bytes += bytes
	switch {
	case d.values > maxValues:
		return errorAt(at, path, "the file holds more than %d values", maxValues)
	case d.bytes > maxTextBytes:
		return errorAt(at, path, "with its aliases written out, the file is larger than %d MiB", maxTextBytes>>20)
	}
	return nil
}

// decode stores n in v. A key with no value leaves v as it is.
func (d *decoder) decode(n *yaml.Node, v reflect.Value, path string) error {
	n, err := d.follow(n, path)
	if err != nil || isNull(n) {
		return err
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case v.Kind() == reflect.Slice:
		return d.list(n, v, path)
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		return d.mapping(n, v, path, 0)
	case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
		return d.mapping(n, v, path, 0)
	}
	return scalar(n, v, path)
}

// text decodes an element of a list or map of strings, in which even null is the text typed.
func (d *decoder) text(n *yaml.Node, v reflect.Value, path string) error {
	n, err := d.follow(n, path)
	if err != nil {
		return err
	}
	return scalar(n, v, path)
}

func (d *decoder) list(n *yaml.Node, v reflect.Value, path string) error {
	if n.Kind != yaml.SequenceNode {
		return errorAt(n, path, "want a list, such as [a, b]")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		var err error
		if elem := v.Index(i); elem.Kind() == reflect.String {
			err = d.text(item, elem, path)
		} else {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			d.lines[itemPath] = item.Line
			err = d.decode(item, elem, itemPath)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) mapping(n *yaml.Node, v reflect.Value, path string, depth int) error {
	if n.Kind != yaml.MappingNode {
		return errorAt(n, path, "want keys with values, each written as \"key: value\"")
	}
	// Merged keys go first, wherever "<<" stands, so that the mapping's own replace them.
	for _, merging := range []bool{true, false} {
		seen := make(map[string]int)
		for i := 0; i+1 < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			if (key.ShortTag() == "!!merge") != merging {
				continue
			}
			err := d.count(key, path, 0, len(path)+len(key.Value)) // its line is kept under its whole path
			switch first, repeated := seen[key.Value]; {
			case err != nil:
			case key.Kind != yaml.ScalarNode:
				err = errorAt(key, path, "a key must be a plain word")
			case repeated:
				err = errorAt(key, path, "the key %.80q is repeated; it is also on line %d", key.Value, first)
			case merging:
				err = d.merge(value, v, path, depth+1)
			default:
				err = d.entry(key, value, v, path)
			}
			if err != nil {
				return err
			}
			seen[key.Value] = key.Line
		}
	}
	return nil
}

// merge applies the value of a "<<" key: a mapping, or a list of them in which the first wins.
func (d *decoder) merge(n *yaml.Node, v reflect.Value, path string, depth int) error {
	n, err := d.follow(n, path)
	switch {
	case err != nil:
		return err
	case depth > maxMergeDepth:
		return errorAt(n, path, "merges (<<) are nested more than %d deep", maxMergeDepth)
	case n.Kind != yaml.SequenceNode:
		return d.mapping(n, v, path, depth)
	}
	for i := len(n.Content) - 1; i >= 0 && err == nil; i-- {
		err = d.merge(n.Content[i], v, path, depth+1)
	}
	return err
}

func (d *decoder) entry(key, value *yaml.Node, v reflect.Value, path string) error {
	if v.Kind() == reflect.Map {
		elem := reflect.New(v.Type().Elem()).Elem()
		var err error
		if elem.Kind() == reflect.String {
			err = d.text(value, elem, path)
		} else {
			d.lines[path+"."+key.Value] = key.Line
			err = d.decode(value, elem, path+"."+key.Value)
		}
		v.SetMapIndex(reflect.ValueOf(key.Value), elem)
		return err
	}
	var known []string
	for i := range v.NumField() {
		switch name := v.Type().Field(i).Tag.Get("yaml"); name {
		case "", "-":
		case key.Value:
			path = strings.TrimPrefix(path+"."+name, ".")
			d.lines[path] = key.Line
			return d.decode(value, v.Field(i), path)
		default:
			known = append(known, name)
		}
	}
	return errorAt(key, path, "unknown key %.80q; %s", key.Value, suggest(key.Value, known))
}

func scalar(n *yaml.Node, v reflect.Value, path string) error {
	switch {
	case n.Kind == yaml.MappingNode && v.Kind() == reflect.String:
		return errorAt(n, path, "want text; put quotes around text that holds braces or \": \"")
	case n.Kind != yaml.ScalarNode:
		return errorAt(n, path, "want a single value")
	}
	if err := parseScalar(n, v.Addr().Interface(), path); err != nil {
		return errorAt(n, path, "cannot read %.80q: %w", n.Value, err)
	}
	return nil
}

func parseScalar(n *yaml.Node, into any, path string) (err error) {
	var want string
	switch into := into.(type) {
	case *string:
		*into = n.Value
		want = "base64 after !!binary"
		if n.ShortTag() == "!!binary" {
			err = n.Decode(into)
		}
	case *bool:
		want = "true or false"
		err = n.Decode(into)
	case *int:
		want = "a whole number"
		*into, err = strconv.Atoi(n.Value)
	case *float64:
		if strings.HasSuffix(path, ".percent") {
			return parsePercent(n.Value, into)
		}
		want = "a number such as 2 or 0.01"
		*into, err = strconv.ParseFloat(n.Value, 64)
	case *time.Duration:
		want = "a duration with a unit up to hours, such as 500ms, 30s, 10m or 48h"
		*into, err = time.ParseDuration(n.Value)
	case *time.Time:
		want = "a date such as 2024-01-31, or a time with its zone such as 2024-01-31T09:00:00Z"
		if *into, err = time.Parse(time.DateOnly, n.Value); err != nil {
			*into, err = time.Parse(time.RFC3339, n.Value)
		}
	case *Bytes:
		return into.UnmarshalText([]byte(n.Value))
	default:
		return fmt.Errorf("no rule for %T", into)
	}
	if err != nil {
		return errors.New("want " + want)
	}
	return nil
}

// parsePercent refuses 0, which a Wave could not tell from no percentage, and so from all tenants.
func parsePercent(text string, into *float64) (err error) {
	*into, err = strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil || *into == 0 {
		return errors.New("want a percentage above 0, such as 10 or 2.5")
	}
	return nil
}
