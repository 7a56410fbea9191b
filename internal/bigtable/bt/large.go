package bt

import (
	"sync/atomic"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// largeMessage is the size past which a message's copies matter more than the time to avoid them.
	largeMessage = 2 << 20
	// hugeMessage is the size past which its frames are not worth keeping for the next.
	hugeMessage = 16 << 20
	// largeValue is the size past which a value is shared with its message's wire form.
	largeValue = 32 << 10
	// valueDepth is how far down a request holds values: an entry, a mutation, its kind, and its input.
	valueDepth = 4
)

var afterHugeMessage atomic.Pointer[func()]

// AfterHugeMessage has f called whenever the frames of a huge message have become garbage. It is for a program
// that owns its process, and so may collect them before the message is copied again.
func AfterHugeMessage(f func()) { afterHugeMessage.Store(&f) }

// flatten copies a message's frames into buf, or a larger one.
func flatten(buf []byte, data mem.BufferSlice) []byte {
	size := data.Len()
	if cap(buf) < size {
		buf = make([]byte, size)
	}
	buf = buf[:size]
	data.CopyTo(buf)
	if size <= hugeMessage {
		return buf
	}
	for i := range data { // gRPC would free them into the pool, where they outlive a collection
		data[i] = mem.SliceBuffer(nil)
	}
	if f := afterHugeMessage.Load(); f != nil {
		(*f)()
	}
	return buf
}

// DecodeRequest fills an empty msg, for a server that never changes a request. Large values are not copied out of wire.
func DecodeRequest(wire []byte, msg proto.Message) error {
	if len(wire) <= largeMessage {
		return proto.Unmarshal(wire, msg)
	}
	return mergeSharing(msg.ProtoReflect(), wire, valueDepth)
}

// mergeSharing decodes wire into msg, whose large values then point into wire. It leaves all else to protobuf,
// the errors included.
func mergeSharing(msg protoreflect.Message, wire []byte, depth int) error {
	merging := proto.UnmarshalOptions{Merge: true}
	var f field
	for rest := wire; len(rest) > 0 && depth >= 0; {
		after, err := f.next(rest)
		if err != nil {
			break
		}
		before := wire[:len(wire)-len(rest)]
		rest = after
		if len(f.bytes) <= largeValue {
			continue
		}
		desc := msg.Descriptor().Fields().ByNumber(f.num)
		if !mayShare(desc) {
			continue
		}
		if err := merging.Unmarshal(before, msg.Interface()); err != nil {
			return err
		}
		wire = after
		if err := mergeField(msg, desc, f.bytes, depth); err != nil {
			return err
		}
	}
	return merging.Unmarshal(wire, msg.Interface())
}

func mayShare(desc protoreflect.FieldDescriptor) bool {
	if desc == nil || desc.IsMap() {
		return false
	}
	return desc.Kind() == protoreflect.MessageKind || (desc.Kind() == protoreflect.BytesKind && !desc.IsList())
}

func mergeField(msg protoreflect.Message, desc protoreflect.FieldDescriptor, wire []byte, depth int) error {
	switch {
	case desc.Kind() == protoreflect.BytesKind:
		msg.Set(desc, protoreflect.ValueOfBytes(wire))
		return nil
	case desc.IsList():
		return mergeSharing(msg.Mutable(desc).List().AppendMutable().Message(), wire, depth-1)
	}
	return mergeSharing(msg.Mutable(desc).Message(), wire, depth-1)
}
