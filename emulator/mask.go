package emulator

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// merged returns a copy of old in which the fields at paths are those of given.
func merged[M proto.Message](old, given M, paths []string) (M, error) {
	result := proto.CloneOf(old)
	if len(paths) == 0 {
		return result, invalid("update_mask is required")
	}
	from := proto.Clone(given).ProtoReflect()
	for _, path := range paths {
		if !copyField(result.ProtoReflect(), from, path) {
			return result, invalid("update_mask names %q, which is not a field", path)
		}
	}
	return result, nil
}

// copyField reports whether the path names a field.
func copyField(to, from protoreflect.Message, path string) bool {
	name, rest, nested := strings.Cut(path, ".")
	field := to.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case field == nil:
		return false
	case nested && (field.Message() == nil || field.Cardinality() == protoreflect.Repeated):
		return false
	case !from.Has(field):
		to.Clear(field)
	case nested:
		return copyField(to.Mutable(field).Message(), from.Get(field).Message(), rest)
	default:
		to.Set(field, from.Get(field))
	}
	return true
}
