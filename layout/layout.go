// Package layout maps the rows of a source table to the rows of a target table and back.
//
// A layout puts each source row in a [Slot] of exactly one target row, and a target row belongs to
// exactly one tenant. Two layouts are built in: "copy" keeps the cells as they are, and "pack"
// stores each source row as one compressed cell. Both can reorder and salt the key. [Register] adds
// a layout written in Go, and [New] builds any of them from a [Spec].
package layout

import (
	"errors"

	"github.com/btmigrate/btmigrate/row"
)

// ErrUnordered is wrapped by the error for a source range that the target cannot serve in source
// key order, or could serve only by scanning the whole table.
var ErrUnordered = errors.New("the layout cannot read this range in source key order")

// ErrPanic is wrapped by the error for a panic in a registered layout. From [Keys.Locate] or
// [Keys.Source] any other error means that there is no such row; this one says nothing of the row.
var ErrPanic = errors.New("panic")

// Slot is the place of one source row in the target.
type Slot struct {
	// Row is the target row key.
	Row string
	// Column is the qualifier of the slot's cells if the layout is shared, and otherwise empty.
	Column string
}

// Keys maps source keys to slots. Its methods must be deterministic and safe for concurrent use.
type Keys interface {
	// Locate returns the slot of a source key. It fails if the key does not fit the source template,
	// if the target key would be empty or over 4 KiB, or if it would not read back as the same
	// source key, so two source rows never land in one slot.
	Locate(key string) (Slot, error)
	// Source is the exact inverse of Locate. It fails for a slot that Locate never returns.
	Source(slot Slot) (key string, err error)
	// Shared reports whether several source rows share a target row, each in the columns whose
	// qualifier is Slot.Column. Otherwise a slot is the whole row.
	Shared() bool
	// Cover returns target ranges that together hold the slot of every key in r, with no target row
	// in two of them. Each range, read by row and then by qualifier, yields the keys of r in source
	// order, forwards and reversed. It may also yield keys outside r, at any point: the caller
	// skips those and reads on. If no such ranges exist, the error wraps [ErrUnordered].
	Cover(r row.Range) ([]row.Range, error)
}

// Layout maps keys and cells. Its methods must be safe for concurrent use, and must not change the
// cells that they are given.
type Layout interface {
	Keys
	// Schema returns the target's data families, or an error that names what it cannot carry.
	Schema(source row.Schema) (row.Schema, error)
	// Encode appends to dst the cells that store source in slot. It is never called for an absent
	// row. The cells may point into source.
	Encode(dst []row.Cell, slot Slot, source row.Row) ([]row.Cell, error)
	// Decode appends to dst the cells of the source row, in any order for a registered layout. stored holds
	// the cells of that key's slot only, and is never empty. The result may point into stored, but
	// not into memory that the layout will use again, and the layout must not keep stored.
	Decode(dst []row.Cell, key string, stored []row.Cell) ([]row.Cell, error)
}

// Equaler is implemented by a layout whose values do not come back byte for byte, such as JSON that
// is stored as protobuf.
type Equaler interface {
	// Equal reports whether two values of the same column and timestamp mean the same.
	Equal(source, decoded row.Cell) bool
}

// Spec names a layout and its settings.
type Spec struct {
	// Kind is "copy" (the default), "pack", or a name given to [Register].
	Kind string
	// SourceKey and TargetKey are key templates. TargetKey defaults to SourceKey, except for "pack".
	SourceKey, TargetKey string
	// Options are for a registered layout to interpret. The built-in layouts take none.
	Options map[string]string
}

// Factory builds a layout. keys is made from the spec's two templates, for the layout to embed.
type Factory func(spec Spec, keys Keys) (Layout, error)
