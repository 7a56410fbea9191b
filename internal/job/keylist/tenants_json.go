package keylist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// tenantsFromJSON reads lists of names or of objects, or one object a line.
func tenantsFromJSON(content, column string) (list TenantList, err error) {
	values := json.NewDecoder(strings.NewReader(content))
	lineAt := func(offset int64) int { return 1 + strings.Count(content[:offset], "\n") }
	for {
		var value json.RawMessage
		err := values.Decode(&value)
		if errors.Is(err, io.EOF) {
			return list, nil
		}
		if err != nil {
			at := int64(len(strings.TrimRight(content, "\n")))
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				at = min(at, syntax.Offset)
			}
			return list, onLine(lineAt(at), fmt.Errorf("not valid JSON: %w", err))
		}
		began := values.InputOffset() - int64(len(value))
		if err := list.addJSON(value, column); err != nil {
			return list, onLine(lineAt(began), err)
		}
	}
}

// addJSON adds the names in a list, or the one in an object.
func (l *TenantList) addJSON(value json.RawMessage, column string) error {
	if err := CheckText(string(bytes.ReplaceAll(value, []byte("\n"), nil))); err != nil {
		return err // decoding would replace the bytes that are not UTF-8
	}
	if value[0] != '[' {
		return l.addItem(value, column)
	}
	var items []json.RawMessage
	if err := json.Unmarshal(value, &items); err != nil {
		return err
	}
	for i, item := range items {
		if err := l.addItem(item, column); err != nil {
			return fmt.Errorf("item %d of the list: %w", i+1, err)
		}
	}
	return nil
}

func (l *TenantList) addItem(item json.RawMessage, column string) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(item, &fields) == nil && fields != nil {
		keys := slices.Sorted(maps.Keys(fields))
		index, err := headedColumn(keys, column)
		if err != nil {
			return err
		}
		if index < 0 {
			return fmt.Errorf("none of the fields %s is known to hold the tenant: choose one with --tenants-column",
				text.Some(keys))
		}
		l.Heading = keys[index]
		item = fields[l.Heading]
	}
	name, err := nameFromJSON(item)
	if err != nil {
		return err
	}
	l.Names = append(l.Names, name)
	return checkName(name)
}

// nameFromJSON takes a number as it is written, since a large id does not survive a float.
func nameFromJSON(value json.RawMessage) (string, error) {
	var name string
	if json.Unmarshal(value, &name) == nil {
		return strings.TrimSpace(name), nil
	}
	var number json.Number
	if json.Unmarshal(value, &number) == nil {
		return number.String(), nil
	}
	return "", fmt.Errorf("%.40q is not a name: give the list alone, for instance with jq .tenants", value)
}
