package bt

import "testing"

func TestAFrameGetsABufferOfItsLength(t *testing.T) {
	var pool framePool
	for range 2 { // new buffers, then used ones
		for _, length := range []int{0, 1, 1025, 1280, 1281, largestFrame, largestFrame + 1, 1 << 20} {
			buf := pool.Get(length)
			if len(*buf) != length || (length <= largestFrame && cap(*buf) >= length+frameStep) {
				t.Errorf("%d bytes got a buffer of %d, with room for %d", length, len(*buf), cap(*buf))
			}
			pool.Put(buf)
		}
	}
}
