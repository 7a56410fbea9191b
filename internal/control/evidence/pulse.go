package evidence

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/control"
)

// A proxy's pulse is one row, which it overwrites. The key starts with a span of time, so that the guard's
// scan never meets the rows of proxies that left in an earlier one.
const (
	pulsePrefix = "pulse/"
	pulseSpan   = 10 * time.Minute
	pulseFormat = 1
)

// What a pulse holds at most, which makes about 650 bytes.
const (
	// pulseFailing tenants have their failures and requests counted exactly. The failures of any others are
	// left out and not estimated, as one sick proxy would then condemn tenants at random.
	pulseFailing = 32
	// pulseServed others have their requests counted, or estimated if there are more of them.
	pulseServed = 24
	pulseTimed  = 24 // reads, less one for every two failing tenants
)

// beat is what a pulse says of one tenant.
type beat struct {
	id                 subjectID
	requests, failures int64
	// source and target hold the buckets of as many timed reads each.
	source, target []byte
}

// pulse is a sample of a proxy's traffic at switch-read since its last.
type pulse struct {
	// step is the unit in which requests are estimated.
	step  int64
	beats []beat
}

// pulseWriter gathers and publishes one proxy's pulse.
type pulseWriter struct {
	control *control.Control
	member  string
	counts  map[subjectID]Counts
	key     string // of the last pulse
	sentAt  time.Time
}

func (w *pulseWriter) add(id subjectID, news Counts) {
	if news.Requests > 0 || news.Failures > 0 || len(news.Target) > 0 {
		w.counts[id] = w.counts[id].Plus(news, 1)
	}
}

// flush publishes the pulse if it is due. What fails goes into the next.
func (w *pulseWriter) flush(ctx context.Context, stamp time.Time) {
	if len(w.counts) == 0 || time.Since(w.sentAt) < interval.Pulse(w.control.Config().LiveTiming()) {
		return
	}
	w.sentAt = time.Now()
	key := intervalKey(pulsePrefix, stamp.Truncate(pulseSpan)) + "/" + w.member
	if w.control.Publish(ctx, control.Report{Key: key, Time: stamp, Value: samplePulse(w.counts).encode()}) != nil {
		return
	}
	clear(w.counts)
	if w.key != "" && w.key != key {
		_ = w.control.Delete(ctx, w.key) // otherwise it ages out
	}
	w.key = key
}

func samplePulse(counts map[subjectID]Counts) (p pulse) {
	beats := make([]beat, 0, len(counts))
	for id, c := range counts {
		beats = append(beats, beat{id: id, requests: c.Requests, failures: c.Failures})
	}
	rand.Shuffle(len(beats), func(i, j int) { beats[i], beats[j] = beats[j], beats[i] })
	slices.SortStableFunc(beats, func(a, b beat) int { return cmp.Compare(b.failures, a.failures) })
	failing := 0
	var served []*int64
	for i := range beats {
		b := &beats[i]
		if b.failures > 0 && failing < pulseFailing {
			failing++
			continue
		}
		b.failures = 0
		if b.requests > 0 {
			served = append(served, &b.requests)
		}
	}
	p.step = thin(served, pulseServed)
	sampleTimes(beats, counts, pulseTimed-failing/2)
	p.beats = slices.DeleteFunc(beats, func(b beat) bool { return b.requests+b.failures == 0 && len(b.target) == 0 })
	return p
}

// sampleTimes shares room for timed reads out evenly, so that a busy tenant does not crowd out the others.
func sampleTimes(beats []beat, counts map[subjectID]Counts, room int) {
	shares := make([]int, len(beats))
	for dealt := true; dealt; {
		dealt = false
		for i, b := range beats {
			if room > 0 && int64(shares[i]) < counts[b.id].Target.Count() {
				shares[i]++
				room--
				dealt = true
			}
		}
	}
	for i, share := range shares {
		if share > 0 {
			c, offset := counts[beats[i].id], rand.Float64()
			beats[i].source = c.Source.sample(share, offset)
			beats[i].target = c.Target.sample(share, offset)
		}
	}
}

func (p pulse) encode() []byte {
	data := binary.AppendUvarint([]byte{pulseFormat}, uint64(p.step))
	for _, b := range p.beats {
		data = append(data, b.id[:]...)
		data = binary.AppendUvarint(data, uint64(b.requests))
		data = binary.AppendUvarint(data, uint64(b.failures))
		data = binary.AppendUvarint(data, uint64(len(b.target)))
		data = append(data, b.source...)
		data = append(data, b.target...)
	}
	return data
}

var errPulse = errors.New("it is malformed, or has a later format: upgrade btmigrate")

func decodePulse(data []byte) (p pulse, err error) {
	take := func(n int64) []byte {
		if n < 0 || n > int64(len(data)) {
			err = errPulse
			return nil
		}
		taken := data[:n]
		data = data[n:]
		return taken
	}
	number := func() int64 {
		value, n := binary.Uvarint(data)
		if n <= 0 {
			err = errPulse
			return 0
		}
		data = data[n:]
		return int64(value)
	}
	if number() != pulseFormat {
		return pulse{}, errPulse
	}
	p.step = number()
	for len(data) > 0 && err == nil {
		var b beat
		copy(b.id[:], take(int64(len(b.id))))
		b.requests = number()
		b.failures = number()
		timed := number()
		b.source = take(timed)
		b.target = take(timed)
		p.beats = append(p.beats, b)
	}
	return p, err
}
