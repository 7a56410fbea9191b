package evidence

import "math/rand/v2"

// thin changes counts so that at most keep of them are above zero, and each is right on average. It returns
// the unit that they then come in, which is 1 if they were few enough to be left alone.
func thin(counts []*int64, keep int) (step int64) {
	if len(counts) <= keep {
		return 1
	}
	var total int64
	for _, n := range counts {
		total += *n
	}
	step = max(1, (total+int64(keep)-1)/int64(keep))
	// Laid end to end, the counts keep every step-th of their units, from a random start.
	carried := rand.Int64N(step)
	for _, n := range counts {
		carried += *n
		*n = carried / step * step
		carried %= step
	}
	return step
}

// sample returns the buckets of n durations, evenly spaced from an offset between 0 and 1.
func (h Histogram) sample(n int, offset float64) []byte {
	spacing := float64(h.Count()) / float64(n)
	indexes := make([]byte, n)
	for i := range indexes {
		indexes[i] = indexByte(h.indexAt(int64((float64(i) + offset) * spacing)))
	}
	return indexes
}
