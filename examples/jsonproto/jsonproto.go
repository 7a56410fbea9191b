// Package jsonproto is a worked example of a layout of your own: it stores the JSON cells of one
// column as protobuf, while the application goes on reading and writing JSON.
//
//	layout: {kind: jsonproto, options: {column: "d:profile"}}
package jsonproto

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/examples/jsonproto/profilepb"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Kind is the layout's name in migration.yaml.
const Kind = "jsonproto"

// version must be raised whenever what is stored changes.
const version = 1

// The first byte of a stored value says what follows. Real tables hold values that no schema
// foresaw, and a layout has to carry them too.
const (
	asIs    = 0 // the source's bytes
	asProto = 1 // a Profile
)

// Register makes the layout known. Call it once in every program that takes part in the migration.
func Register() error { return layout.Register(Kind, version, build) }

// profiles leaves keys to the embedded Keys, so it can be combined with a salted or reordered key.
type profiles struct {
	layout.Keys
	family, qualifier string
}

func build(spec layout.Spec, keys layout.Keys) (layout.Layout, error) {
	family, qualifier, ok := strings.Cut(spec.Options["column"], ":")
	if !ok || len(spec.Options) != 1 {
		return nil, errors.New(`takes one option, column, of the form "family:qualifier"`)
	}
	if keys.Shared() {
		return nil, errors.New("the target key must keep every field of the source key")
	}
	return profiles{Keys: keys, family: family, qualifier: qualifier}, nil
}

func (p profiles) holds(c row.Cell) bool {
	return c.Family == p.family && string(c.Qualifier) == p.qualifier
}

// Schema keeps the families and their garbage-collection rules.
func (p profiles) Schema(source row.Schema) (row.Schema, error) {
	if source.Family(p.family) == nil {
		return row.Schema{}, fmt.Errorf("the source has no family %q", p.family)
	}
	for _, f := range source.Families {
		if f.Aggregate {
			return row.Schema{}, fmt.Errorf("cannot carry the aggregate family %q", f.Name)
		}
	}
	return source, nil
}

func (p profiles) Encode(dst []row.Cell, _ layout.Slot, source row.Row) ([]row.Cell, error) {
	for _, c := range source.Cells {
		if p.holds(c) {
			c.Value = encode(c.Value)
		}
		dst = append(dst, c)
	}
	return dst, nil
}

func (p profiles) Decode(dst []row.Cell, _ string, stored []row.Cell) (_ []row.Cell, err error) {
	for _, c := range stored {
		if p.holds(c) {
			if c.Value, err = decode(c.Value); err != nil {
				return dst, err
			}
		}
		dst = append(dst, c)
	}
	return dst, nil
}

// Equal implements [layout.Equaler]: spacing and the order of keys do not survive, and do not matter.
func (p profiles) Equal(source, decoded row.Cell) bool {
	return p.holds(source) && sameJSON(source.Value, decoded.Value)
}

// encode uses protobuf only for a value that comes back meaning the same. That rules out unknown
// keys, nulls and numbers in quotes.
func encode(value []byte) []byte {
	var profile profilepb.Profile
	if protojson.Unmarshal(value, &profile) == nil {
		stored, errStore := proto.MarshalOptions{}.MarshalAppend([]byte{asProto}, &profile)
		if back, err := decode(stored); errStore == nil && err == nil && sameJSON(value, back) {
			return stored
		}
	}
	return append([]byte{asIs}, value...)
}

func decode(stored []byte) ([]byte, error) {
	if len(stored) == 0 || stored[0] > asProto {
		return nil, errors.New("the value is in an unknown format")
	}
	if stored[0] == asIs {
		return stored[1:], nil
	}
	var profile profilepb.Profile
	if err := proto.Unmarshal(stored[1:], &profile); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(&profile)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build, and every proxy must give the same bytes.
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
