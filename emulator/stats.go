package emulator

import (
	"maps"
	"sync"
)

// Stats counts the traffic to a table since the server started. Every attempt
// counts, whether it failed or not.
type Stats struct {
	Calls         map[string]int // by method, such as "ReadRows"
	Profiles      map[string]int // data calls by app profile, as in Call
	RowsRead      int            // rows that ReadRows returned
	RowsScanned   int            // rows that ReadRows looked at, before its filter
	RequestBytes  int64
	ResponseBytes int64
}

// Stats returns the counts for a table id, over all instances. The empty id
// gives the totals of the server.
func (s *Server) Stats(table string) Stats {
	total := newStats()
	s.stats.mu.Lock()
	tables := maps.Clone(s.stats.tables)
	s.stats.mu.Unlock()
	for id, t := range tables {
		if table == "" || table == id {
			t.addTo(&total)
		}
	}
	return total
}

func newStats() Stats { return Stats{Calls: map[string]int{}, Profiles: map[string]int{}} }

type statsSet struct {
	mu     sync.Mutex
	tables map[string]*tableStats
}

func (ss *statsSet) table(id string) *tableStats {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	t := ss.tables[id]
	if t == nil {
		if ss.tables == nil {
			ss.tables = map[string]*tableStats{}
		}
		t = &tableStats{Stats: newStats()}
		ss.tables[id] = t
	}
	return t
}

type tableStats struct {
	mu sync.Mutex
	Stats
}

func (t *tableStats) received(call Call, bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Calls[call.Method]++
	if call.Profile != "" {
		t.Profiles[call.Profile]++
	}
	t.RequestBytes += int64(bytes)
}

func (t *tableStats) sent(bytes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ResponseBytes += int64(bytes)
}

func (t *tableStats) read(scanned, returned int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.RowsScanned += scanned
	t.RowsRead += returned
}

func (t *tableStats) addTo(total *Stats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for method, n := range t.Calls {
		total.Calls[method] += n
	}
	for profile, n := range t.Profiles {
		total.Profiles[profile] += n
	}
	total.RowsRead += t.RowsRead
	total.RowsScanned += t.RowsScanned
	total.RequestBytes += t.RequestBytes
	total.ResponseBytes += t.ResponseBytes
}
