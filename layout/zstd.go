package layout

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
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
	// huffmanFrom is the content size from which literals are Huffman coded. On smaller rows building
	// the table costs much and saves little: on JSON rows of about 2 KiB, a tenth of the bytes.
	huffmanFrom = 4 << 10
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
	// small and large are made on first use, for content on each side of huffmanFrom.
	small, large *zstd.Encoder

	writer  rowWriter
	content []byte
	value   bytes.Buffer
}

func (p *packer) release() {
	if cap(p.content) <= maxPooled && cap(p.writer.sizes) <= maxPooled/8 {
		packers.Put(p)
	}
}

// compress appends the content to the value as one frame.
func (p *packer) compress() error {
	e, err := p.encoder()
	if err != nil {
		return err
	}
	e.ResetContentSize(&p.value, int64(len(p.content)))
	if _, err := e.Write(p.content); err != nil {
		return err
	}
	return e.Close()
}

func (p *packer) encoder() (_ *zstd.Encoder, err error) {
	e, small := &p.large, len(p.content) < huffmanFrom
	if small {
		e = &p.small
	}
	if *e == nil {
		*e, err = zstd.NewWriter(nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithNoEntropyCompression(small),
			zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(1<<20),
			zstd.WithSingleSegment(true), // or a frame of under 256 bytes would not state its size
			zstd.WithEncoderCRC(true))
	}
	return *e, err
}

func decompress(frame []byte) ([]byte, error) {
	if errDecoder != nil {
		return nil, errDecoder
	}
	size, err := contentSize(frame)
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
func contentSize(frame []byte) (uint64, error) {
	var h zstd.Header
	blocks, err := h.DecodeAndStrip(frame)
	if err != nil {
		return 0, fmt.Errorf("corrupt zstd frame: %w", err)
	}
	if !h.HasFCS || !h.HasCheckSum {
		return 0, errors.New("the zstd frame must have a content size and a checksum")
	}
	if err := checkLimit("bytes of content", h.FrameContentSize, MaxContentBytes); err != nil {
		return 0, err
	}
	most, ok := blockCapacity(blocks)
	if !ok {
		return 0, errors.New("corrupt zstd frame: it is cut short, or followed by other bytes")
	}
	if h.FrameContentSize > most {
		return 0, fmt.Errorf("corrupt zstd frame: it declares %d bytes but can hold at most %d", h.FrameContentSize, most)
	}
	return h.FrameContentSize, nil
}

// blockCapacity walks a frame's block headers (RFC 8878, 3.1.1.2). It returns the most that the blocks
// can decompress to, and whether only the checksum follows them.
func blockCapacity(b []byte) (most uint64, ok bool) {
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
			return most, len(b) == checksumSize
		}
	}
	return 0, false
}
