package layout

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/btmigrate/btmigrate/row"
)

// Users may test under testing/synctest, where a channel made inside a bubble must not be touched
// outside it. EncodeAll and every decoder hold a channel, so neither can be made on demand and
// pooled. Encoders are pooled but used as streams, which need no channel, and the one decoder is made
// when the program starts. Neither starts a goroutine.
var (
	packers = sync.Pool{New: func() any { return new(packer) }}

	decoder, errDecoder = zstd.NewReader(nil,
		zstd.WithDecoderConcurrency(0), // as many callers at once as there are CPUs
		zstd.WithDecoderMaxMemory(MaxContentBytes),
		zstd.WithDecodeAllCapLimit(true))
)

const (
	// maxPooled keeps one huge row from pinning its buffers.
	maxPooled = 4 << 20
	// decodeSlack is the spare capacity with which the decoder may copy in whole words.
	decodeSlack = 16

	blockHeaderSize = 3
	checksumSize    = 4
	maxBlockContent = 128 << 10
	blockRLE        = 1
	blockCompressed = 2
)

// packer is the reusable state for packing one row.
type packer struct {
	// checked and unchecked are made on first use, for frames with and without a checksum.
	checked, unchecked *zstd.Encoder

	writer  rowWriter
	steps   []row.Cell // see writeFamily
	content []byte
	value   bytes.Buffer
}

func (p *packer) release() {
	if cap(p.content) <= maxPooled && cap(p.writer.sizes) <= maxPooled/8 && cap(p.steps) <= maxPooled/64 {
		packers.Put(p)
	}
}

// compress appends the content to the value as one frame.
func (p *packer) compress(checksum bool) error {
	e, err := p.encoder(checksum)
	if err != nil {
		return err
	}
	e.ResetContentSize(&p.value, int64(len(p.content)))
	if _, err := e.Write(p.content); err != nil {
		return err
	}
	return e.Close()
}

// encoder has the settings that store least, as bytes are paid for as long as the table lives. Only the level
// above would store less, by under a hundredth, and it takes 34 MB for each encoder.
func (p *packer) encoder(checksum bool) (_ *zstd.Encoder, err error) {
	e := &p.unchecked
	if checksum {
		e = &p.checked
	}
	if *e == nil {
		*e, err = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedBetterCompression),
			zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20),
			zstd.WithSingleSegment(true), // or a frame of under 256 bytes would not state its size
			zstd.WithEncoderCRC(checksum))
	}
	return *e, err
}

func decompress(frame []byte, checksum bool) ([]byte, error) {
	if errDecoder != nil {
		return nil, errDecoder
	}
	size, err := contentSize(frame, checksum)
	if err != nil {
		return nil, err
	}
	content, err := decoder.DecodeAll(frame, make([]byte, 0, size+decodeSlack))
	if err != nil {
		return nil, fmt.Errorf("corrupt zstd frame: %w", err)
	}
	return content, nil
}

// contentSize returns the size that a frame declares, once it is plausible enough to allocate.
func contentSize(frame []byte, checksum bool) (uint64, error) {
	var h zstd.Header
	blocks, err := h.DecodeAndStrip(frame)
	if err != nil {
		return 0, fmt.Errorf("corrupt zstd frame: %w", err)
	}
	if checksum && (!h.HasFCS || !h.HasCheckSum) {
		return 0, errors.New("the zstd frame must have a content size and a checksum")
	}
	if !h.HasFCS {
		return 0, errors.New("the zstd frame must have a content size")
	}
	if err := checkLimit("bytes of content", h.FrameContentSize, MaxContentBytes); err != nil {
		return 0, err
	}
	trailer := 0
	if h.HasCheckSum {
		trailer = checksumSize
	}
	most, ok := blockCapacity(blocks, trailer)
	if !ok {
		return 0, errors.New("corrupt zstd frame: it is cut short, or followed by other bytes")
	}
	if h.FrameContentSize > most {
		return 0, fmt.Errorf("corrupt zstd frame: it declares %d bytes but can hold at most %d", h.FrameContentSize, most)
	}
	return h.FrameContentSize, nil
}

// blockCapacity walks a frame's block headers (RFC 8878, 3.1.1.2). It returns the most that the blocks
// can decompress to, and whether only a trailer of that size follows them.
func blockCapacity(b []byte, trailer int) (most uint64, ok bool) {
	for len(b) >= blockHeaderSize {
		header := int(b[0]) | int(b[1])<<8 | int(b[2])<<16
		stored, content := header>>3, header>>3
		switch header >> 1 & 3 {
		case blockRLE:
			stored = 1
		case blockCompressed:
			content = maxBlockContent
		}
		b = b[blockHeaderSize:]
		if stored > len(b) {
			break
		}
		b = b[stored:]
		most += uint64(min(content, maxBlockContent))
		if last := header&1 == 1; last {
			return most, len(b) == trailer
		}
	}
	return 0, false
}
