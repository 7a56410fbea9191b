package emulator

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"
)

// Call describes one attempt at an RPC.
type Call struct {
	Table    string        // the table's id; empty if the call names no table
	Method   string        // such as "MutateRow" or "CreateTable"
	Caller   string        // the name given to Conn or in CallerHeader
	Request  proto.Message // the server's own copy: do not modify it
	Deadline time.Time     // zero if there is none
	// Profile is the app profile that a data call names, or "default". It is empty for an admin call.
	Profile string
	// Cluster is where a data call is routed. It is empty if the profile refuses the call.
	Cluster string
	// Features is what the bigtable-features header announces, or nil. Do not modify it.
	Features *btpb.FeatureFlags
}

// Match selects calls. An empty field matches every call.
type Match struct {
	Table   string // a table id, in any instance
	Method  string // such as "MutateRow"
	Caller  string // the name given to Conn or in CallerHeader
	Profile string // as in Call
	Cluster string
	// When is asked only about calls that match the other fields. It may be
	// called concurrently, and must not modify the request.
	When func(req proto.Message) bool
}

func (m Match) matches(c Call) bool {
	return (m.Table == "" || m.Table == c.Table) &&
		(m.Method == "" || m.Method == c.Method) &&
		(m.Caller == "" || m.Caller == c.Caller) &&
		(m.Profile == "" || m.Profile == c.Profile) &&
		(m.Cluster == "" || m.Cluster == c.Cluster) &&
		(m.When == nil || m.When(c.Request))
}

// Fault says what goes wrong with the calls that it matches. Its parts act in
// the order Latency, Hang, Err, Late, LoseReply. The zero Fault does nothing.
//
// When several faults match a call their latencies add up, and the oldest that
// does more than delay decides the outcome.
type Fault struct {
	Match
	// Times is how many calls are affected; 0 means all, until removal.
	Times int
	// Latency delays the call. If the caller gives up first, it is not applied.
	Latency time.Duration
	// Err fails the call without applying it. It should be a gRPC status.
	Err error
	// Hang blocks the call until its context ends, or until the fault is
	// removed, when it goes on.
	Hang bool
	// LoseReply applies the call and then answers Unavailable.
	LoseReply bool
	// Late answers Unavailable at once and applies the call this much later.
	Late time.Duration
	// AfterRows puts Hang and Err off until ReadRows has delivered this many
	// rows; with neither, the stream then fails with Unavailable. A shorter
	// read is unharmed, and other methods are not matched.
	AfterRows int
	// EntryErr fails, without applying them, the entries of a MutateRows call
	// for which it returns an error. Other methods are not matched.
	EntryErr func(index int, rowKey []byte) error
	// RetryAfter adds RetryInfo to the errors of Err and EntryErr, for a caller that announces the
	// retry_info feature.
	RetryAfter time.Duration
	// RowLatency slows ReadRows by this much for each row that it looks at, whether or not the filter
	// passes it. Other methods are not matched.
	RowLatency time.Duration
	// RateLimit is sent with the replies of MutateRows, to a caller that announces flow control.
	// Other methods are not matched.
	RateLimit RateLimit
}

// RateLimit asks a client to multiply its rate of batch writes by Factor, at most once in a Period.
type RateLimit struct {
	Period time.Duration
	Factor float64
}

func (f *Fault) appliesTo(c Call) bool {
	return (f.AfterRows <= 0 && f.RowLatency <= 0 || c.Method == "ReadRows") &&
		(f.EntryErr == nil && f.RateLimit == RateLimit{} || c.Method == "MutateRows") &&
		f.matches(c)
}

func (f *Fault) decidesOutcome() bool {
	return f.Err != nil || f.Hang || f.LoseReply || f.Late > 0 || f.AfterRows > 0 || f.EntryErr != nil
}

// Inject applies f to matching calls from now on. The returned function
// removes it and lets the calls that it has hung go on.
func (s *Server) Inject(f Fault) (remove func()) {
	return s.rules.add(&rule{times: int64(f.Times), decide: func(Call) Fault { return f }})
}

// Intercept asks decide for the fault of every call; the zero Fault lets the
// call through, and Times is ignored. It may be called concurrently, and no
// lock is held meanwhile. The returned function removes it, as for Inject.
func (s *Server) Intercept(decide func(Call) Fault) (remove func()) {
	return s.rules.add(&rule{decide: decide})
}

// rule is an installed fault, interceptor or hold.
type rule struct {
	decide  func(Call) Fault
	hold    *Hold
	times   int64 // 0 for no limit
	used    atomic.Int64
	removed chan struct{}
}

// take uses up one of the rule's times.
func (r *rule) take() bool { return r.times <= 0 || r.used.Add(1) <= r.times }

func (r *rule) spent() bool { return r.times > 0 && r.used.Load() >= r.times || isDone(r.removed) }

// ruleSet replaces its slice on every change, so that users' functions run
// without the lock.
type ruleSet struct {
	mu    sync.Mutex
	rules []*rule
}

func (rs *ruleSet) add(r *rule) (remove func()) {
	r.removed = make(chan struct{})
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.rules = append(slices.DeleteFunc(slices.Clone(rs.rules), (*rule).spent), r)
	return sync.OnceFunc(func() { close(r.removed) })
}

func (rs *ruleSet) addHold(h *Hold) { rs.add(&rule{hold: h, times: 1}) }

// plan is what the rules have in store for one call.
type plan struct {
	Fault
	unhang <-chan struct{}
	hold   *Hold
}

func (rs *ruleSet) planFor(c Call) plan {
	rs.mu.Lock()
	rules := rs.rules
	rs.mu.Unlock()

	var p plan
	var latency, rowLatency time.Duration
	var rateLimit RateLimit
	for _, r := range rules {
		if r.hold != nil || r.spent() {
			continue
		}
		f := r.decide(c)
		taken := f.decidesOutcome() && p.decidesOutcome()
		if taken || !f.appliesTo(c) || !r.take() {
			continue
		}
		latency += f.Latency
		rowLatency += f.RowLatency
		rateLimit = cmp.Or(rateLimit, f.RateLimit)
		if f.decidesOutcome() {
			p.Fault = f
			p.unhang = r.removed
		}
	}
	p.Latency = latency
	p.RowLatency = rowLatency
	p.RateLimit = rateLimit
	if p.Err != nil && p.AfterRows <= 0 {
		return p // it will never be applied, so holds wait for another call
	}
	for _, r := range rules {
		if r.hold != nil && !r.spent() && r.hold.match.matches(c) && r.take() {
			p.hold = r.hold
			break
		}
	}
	return p
}
