package evidence

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// Histogram counts durations in buckets that each grow by about 9%: bucket b ends at 2^(b/8) µs.
// It is a sorted list and not a map, as a status reads two for every tenant.
type Histogram []bucket

type bucket struct {
	index int
	count int64
}

// Observe adds a duration.
func (h *Histogram) Observe(d time.Duration) {
	h.add(bucket{int(math.Ceil(8 * math.Log2(max(1, float64(d.Microseconds()))))), 1})
}

func (h *Histogram) add(b bucket) {
	at, found := slices.BinarySearchFunc(*h, b.index, func(b bucket, index int) int { return b.index - index })
	if found {
		(*h)[at].count += b.count
	} else {
		*h = slices.Insert(*h, at, b)
	}
}

// Count returns how many durations it holds.
func (h Histogram) Count() (n int64) {
	for _, b := range h {
		n += b.count
	}
	return n
}

// Quantile rounds its rank down, so that one outlier among a few samples does not decide it.
func (h Histogram) Quantile(q float64) time.Duration {
	if len(h) == 0 {
		return 0
	}
	index := h.indexAt(int64(q * float64(h.Count()-1)))
	return time.Duration(math.Exp2(float64(index)/8) * float64(time.Microsecond))
}

// indexAt returns the bucket of the duration that has rank shorter ones before it.
func (h Histogram) indexAt(rank int64) int {
	for _, b := range h {
		rank -= b.count
		if rank < 0 {
			return b.index
		}
	}
	return 0
}

// indexByte returns a bucket's index as one byte, which reaches to an hour.
func indexByte(index int) byte { return byte(min(index, math.MaxUint8)) }

// plus returns a histogram that shares no memory with h or o.
func (h Histogram) plus(o Histogram, sign int64) Histogram {
	if len(h) == 0 && sign == 1 {
		return slices.Clone(o)
	}
	sum := slices.Clone(h)
	for _, b := range o {
		sum.add(bucket{b.index, sign * b.count})
	}
	return slices.DeleteFunc(sum, func(b bucket) bool { return b.count <= 0 })
}

// MarshalJSON writes an object from bucket to count.
func (h Histogram) MarshalJSON() ([]byte, error) {
	var fields []byte
	for _, b := range h {
		fields = fmt.Appendf(fields, `,"%d":%d`, b.index, b.count)
	}
	return fmt.Appendf(nil, "{%s}", bytes.TrimPrefix(fields, []byte(","))), nil
}

// UnmarshalJSON reads what MarshalJSON wrote. Going through a map makes a tally three times as slow to read.
func (h *Histogram) UnmarshalJSON(data []byte) error {
	*h = make(Histogram, 0, bytes.Count(data, []byte(":")))
	for rest := bytes.Trim(data, "{}"); len(rest) > 0; {
		var name, value []byte
		name, rest, _ = bytes.Cut(rest[1:], []byte(`":`))
		value, rest, _ = bytes.Cut(rest, []byte(","))
		index, badName := strconv.Atoi(string(name))
		count, badValue := strconv.ParseInt(string(value), 10, 64)
		if err := errors.Join(badName, badValue); err != nil {
			return fmt.Errorf("malformed histogram: %w", err)
		}
		h.add(bucket{index, count})
	}
	return nil
}
