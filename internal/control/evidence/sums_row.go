package evidence

import (
	"cmp"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
)

const (
	// cellsPerWrite keeps a write small. The subject that passes it is the last to be written whole.
	cellsPerWrite = 96
	// trafficPerWrite is for how many tenants a write counts requests at stop-write. More are sampled.
	trafficPerWrite = 16
	// maxFirstWaiting is how many subjects of a row may wait with first reads before no more are picked.
	maxFirstWaiting = 64
)

// urgency says how soon news is to be written.
type urgency int

const (
	inTurn urgency = iota
	// forGates is the first bad news of its kind. Once a gate is shut, more of the same can wait.
	forGates
	// forGuard is a mismatch at switch-read, where the application is given the wrong answer.
	forGuard
)

// item is a subject's news on its way to the sums.
type item struct {
	subject subject
	news    Tally
	urgency urgency
}

// rank orders the items of a row, highest first.
func (it *item) rank() int {
	switch {
	case it.news.badKinds() != 0:
		return 2 + int(it.urgency)
	case it.news.Matched > 0 || it.news.StopWrite.Failures > 0:
		return 1
	}
	return 0
}

// sumRow is what a proxy has yet to add to one row.
type sumRow struct {
	key     string
	waiting map[string]*item // by the subject's name
	since   time.Time        // when it last had a turn, or began to wait for one
	// write has been sent and not confirmed, with the items in sent. Nothing else is sent to the row meanwhile.
	write *control.SumWrite
	sent  []*item
	// holds sums up waiting and sent.
	holds holdings
}

type holdings struct {
	urgency urgency
	badNews bool
	// finding is set if there is any, and urgentFinding if a gate may be open for want of one.
	finding, urgentFinding bool
}

func (h *holdings) include(it *item) {
	h.urgency = max(h.urgency, it.urgency)
	h.badNews = h.badNews || it.news.badKinds() != 0
	h.finding = h.finding || it.news.hasFinding()
	h.urgentFinding = h.urgentFinding || (it.news.hasFinding() && it.urgency > inTurn)
}

func (r *sumRow) empty() bool { return len(r.waiting) == 0 && r.write == nil }

func (r *sumRow) add(it item) {
	if r.empty() {
		r.since = time.Now()
	}
	r.holds.include(&it)
	if held := r.waiting[it.subject.name]; held != nil {
		held.news = merge(held.news, it.news)
		held.urgency = max(held.urgency, it.urgency)
		return
	}
	r.waiting[it.subject.name] = &it
}

// next returns the write to send now, which may be empty.
func (r *sumRow) next() *control.SumWrite {
	r.since = time.Now()
	if r.write != nil && r.write.Repeatable() {
		return r.write
	}
	for _, it := range r.sent { // nobody can tell any more whether they were counted
		r.add(item{subject: it.subject, news: it.news.badNews(), urgency: it.urgency})
	}
	var items []*item
	var requests []*int64
	for _, it := range r.waiting {
		items = append(items, it)
		if traffic := &it.news.StopWrite; traffic.Requests > 0 && traffic.Failures == 0 {
			requests = append(requests, &traffic.Requests)
		}
	}
	thin(requests, trafficPerWrite)
	slices.SortFunc(items, func(a, b *item) int { return cmp.Compare(b.rank(), a.rank()) })
	r.write = control.NewSumWrite(r.key)
	r.sent = nil
	for _, it := range items {
		switch cells := r.write.Cells(); {
		case cells < cellsPerWrite:
			r.put(it)
			delete(r.waiting, it.subject.name)
		case it.news.first > 0 && cells < cellsPerWrite+maxFirstWaiting:
			// The fleet shadows every read until it hears this count, so it goes ahead of what the reads found.
			r.put(&item{subject: it.subject, news: Tally{Window: it.news.Window, Counts: Counts{first: it.news.first}}})
			it.news.first = 0
		}
	}
	return r.write
}

func (r *sumRow) put(it *item) {
	putNews(r.write, it.subject, &it.news)
	r.sent = append(r.sent, it)
}

// confirm forgets the write that Bigtable has taken.
func (r *sumRow) confirm() {
	r.write = nil
	r.sent = nil
	r.holds = holdings{}
	for _, it := range r.waiting {
		r.holds.include(it)
	}
}

// behind reports whether first reads are being picked faster than they are published.
func (r *sumRow) behind() bool {
	if len(r.waiting) <= maxFirstWaiting {
		return false
	}
	subjects := 0
	for _, it := range r.waiting {
		if it.news.first > 0 || it.news.Matched > 0 {
			subjects++
		}
	}
	return subjects > maxFirstWaiting
}
