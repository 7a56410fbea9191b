package bt

import (
	"sync"

	"google.golang.org/grpc/mem"
)

// HTTP/2 frames of up to largestFrame bytes are pooled in sizes that are frameStep apart.
const (
	largestFrame = 16 << 10
	frameStep    = 256
)

// framePool holds gRPC's buffers for the frames that it receives. Its own pool gives a frame of just over
// 1 KiB a buffer of 4 KiB, and zeroes all of that, although the frame is about to overwrite it.
type framePool struct {
	bySize [largestFrame/frameStep + 1]sync.Pool
}

var frames framePool

// FramePool is the pool for a server's frames.
var FramePool mem.BufferPool = &frames

// Get implements [mem.BufferPool].
func (p *framePool) Get(length int) *[]byte {
	if length > largestFrame {
		return mem.DefaultBufferPool().Get(length)
	}
	steps := (length + frameStep - 1) / frameStep
	if buf, ok := p.bySize[steps].Get().(*[]byte); ok {
		*buf = (*buf)[:length]
		return buf
	}
	buf := make([]byte, length, steps*frameStep)
	return &buf
}

// Put implements [mem.BufferPool].
func (p *framePool) Put(buf *[]byte) {
	if cap(*buf) > largestFrame {
		mem.DefaultBufferPool().Put(buf)
		return
	}
	p.bySize[cap(*buf)/frameStep].Put(buf)
}
