package bt

import (
	"errors"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// Raw is a message in wire form. Receiving into it reuses the capacity of Bytes. Once sent, Bytes
// must not change until the peer has answered.
type Raw struct {
	Bytes []byte

	relayed bool
	frames  mem.BufferSlice // what comes before Bytes in a relayed message
}

// Relayed returns a message to fill and then send, once. What it receives is not copied out of gRPC's buffers.
func Relayed() *Raw { return &Raw{relayed: true} }

// Codec is gRPC's protobuf codec, except that it passes a [*Raw] as it is.
type Codec struct{}

// RawCodec makes a call use [Codec].
var RawCodec = grpc.ForceCodecV2(Codec{})

var rawCall = []grpc.CallOption{RawCodec}

var protoCodec = encoding.GetCodecV2(grpcproto.Name)

// Name implements [encoding.CodecV2].
func (Codec) Name() string { return grpcproto.Name }

// Marshal implements [encoding.CodecV2].
func (Codec) Marshal(v any) (mem.BufferSlice, error) {
	raw, ok := v.(*Raw)
	switch {
	case !ok:
		return protoCodec.Marshal(v)
	case raw.frames != nil:
		raw.endPiece()
		return raw.frames, nil
	}
	return mem.BufferSlice{mem.SliceBuffer(raw.Bytes)}, nil
}

// Unmarshal implements [encoding.CodecV2].
func (Codec) Unmarshal(data mem.BufferSlice, v any) error {
	raw, ok := v.(*Raw)
	switch {
	case !ok:
		return protoCodec.Unmarshal(data, v)
	case raw.relayed:
		data.Ref() // gRPC frees them again once they are sent
		raw.frames = data
	default:
		raw.Bytes = flatten(raw.Bytes, data)
	}
	return nil
}

var errMalformed = errors.New("malformed response from Bigtable")

// The numbers of fields in the service's replies.
const (
	chunksField       = 1 // of ReadRowsResponse
	lastScannedField  = 2
	requestStatsField = 3
	entriesField      = 1 // of MutateRowsResponse
	rateLimitField    = 3
)

// field is one field of a protobuf message.
type field struct {
	num   protowire.Number
	value uint64 // of a varint
	bytes []byte // of a length-delimited field
}

// next reads the field at the start of b into f and returns the rest of b.
func (f *field) next(b []byte) ([]byte, error) {
	// Most fields have one byte of tag and one of length or value.
	if len(b) >= 2 && b[0]|b[1] < 0x80 {
		f.num = protowire.Number(b[0] >> 3)
		switch typ, end := protowire.Type(b[0]&7), 2+int(b[1]); {
		case typ == protowire.BytesType && end <= len(b):
			f.value = 0
			f.bytes = b[2:end:end]
			return b[end:], nil
		case typ == protowire.VarintType:
			f.value = uint64(b[1])
			f.bytes = nil
			return b[2:], nil
		}
	}
	tag, n := protowire.ConsumeVarint(b)
	if n < 0 {
		return nil, errMalformed
	}
	b = b[n:]
	num, typ := protowire.DecodeTag(tag)
	f.num = num
	f.value = 0
	f.bytes = nil
	switch typ {
	case protowire.VarintType:
		f.value, n = protowire.ConsumeVarint(b)
	case protowire.BytesType:
		f.bytes, n = protowire.ConsumeBytes(b)
		f.bytes = f.bytes[:len(f.bytes):len(f.bytes)]
	default:
		n = protowire.ConsumeFieldValue(num, typ, b)
	}
	if n < 0 {
		return nil, errMalformed
	}
	return b[n:], nil
}

// find returns the last field numbered num in b, or a zero field.
func find(b []byte, num protowire.Number) (found field, err error) {
	var f field
	for len(b) > 0 {
		if b, err = f.next(b); err != nil {
			return field{}, err
		}
		if f.num == num {
			found = f
		}
	}
	return found, nil
}

// bulkStatuses gathers MutateRowsResponse messages without allocating for entries that succeeded.
type bulkStatuses struct {
	answered []bool
	errs     []error // nil until an entry fails
	limit    RateLimit
	stored   func(i int) // if set, it is told at once of each entry that succeeds
}

func (s *bulkStatuses) fail(i int, err error) {
	if s.errs == nil {
		s.errs = make([]error, len(s.answered))
	}
	s.errs[i] = err
}

// failUnanswered gives err to the entries that have no result, and returns them.
func (s *bulkStatuses) failUnanswered(err error) (indices []int) {
	for i, answered := range s.answered {
		if !answered {
			s.fail(i, err)
			indices = append(indices, i)
		}
	}
	return indices
}

func (s *bulkStatuses) definite() bool {
	return !slices.ContainsFunc(s.errs, func(err error) bool { return !Definite(err) })
}

func (s *bulkStatuses) parse(msg []byte) (err error) {
	var f field
	for len(msg) > 0 && err == nil {
		msg, err = f.next(msg)
		switch {
		case err != nil:
		case f.num == entriesField:
			err = s.parseEntry(f.bytes)
		case f.num == rateLimitField:
			err = s.parseLimit(f.bytes)
		}
	}
	return err
}

func (s *bulkStatuses) parseLimit(wire []byte) error {
	var info pb.RateLimitInfo
	if proto.Unmarshal(wire, &info) != nil {
		return errMalformed
	}
	if period := info.Period.AsDuration(); period > 0 && info.Factor > 0 {
		s.limit = RateLimit{Period: period, Factor: info.Factor}
	}
	return nil
}

func (s *bulkStatuses) parseEntry(entry []byte) error {
	index, err := find(entry, 1)
	if err != nil || index.value >= uint64(len(s.answered)) {
		return errMalformed
	}
	wire, err := find(entry, 2)
	if err != nil {
		return err
	}
	if len(wire.bytes) > 0 {
		var st spb.Status
		if proto.Unmarshal(wire.bytes, &st) != nil {
			return errMalformed
		}
		if st.Code != 0 {
			s.fail(int(index.value), status.ErrorProto(&st))
		}
	}
	s.answered[index.value] = true
	if s.stored != nil && (s.errs == nil || s.errs[index.value] == nil) {
		s.stored(int(index.value))
	}
	return nil
}
