package process

import "testing"

func TestHeapGrowth(t *testing.T) {
	const mib, floor = 1 << 20, 16 << 20
	for name, c := range map[string]struct {
		heap        heapSizes
		least, most uint64
	}{
		"a small heap grows by the floor": {heapSizes{live: 5 * mib, pointers: mib}, floor, 18 * mib},
		"large rows leave little garbage": {heapSizes{live: 400 * mib, pointers: 4 * mib}, floor, 40 * mib},
		"pointers double":                 {heapSizes{live: 400 * mib, pointers: 400 * mib}, 400 * mib, 440 * mib},
	} {
		if grows := c.heap.live * uint64(c.heap.growth(floor)) / 100; grows < c.least || grows > c.most {
			t.Errorf("%s: it grows by %d bytes", name, grows)
		}
	}
}
