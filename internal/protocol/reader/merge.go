package reader

import (
	"container/heap"
	"io"
)

// merged interleaves streams that share no key, and drops their milestones.
type merged struct {
	all      []Rows
	open     []*cursor // a heap once started
	started  bool
	reversed bool
}

func merge(streams []Rows, reversed bool) Rows {
	if len(streams) == 1 {
		return streams[0]
	}
	return &merged{all: streams, reversed: reversed}
}

func (m *merged) Len() int           { return len(m.open) }
func (m *merged) Less(i, j int) bool { return (m.open[i].head.Key < m.open[j].head.Key) != m.reversed }
func (m *merged) Swap(i, j int)      { m.open[i], m.open[j] = m.open[j], m.open[i] }
func (m *merged) Push(c any)         { m.open = append(m.open, c.(*cursor)) }
func (m *merged) Buffered() bool     { return m.started && (len(m.open) == 0 || m.open[0].ready()) }

func (m *merged) Pop() any {
	m.open = m.open[:len(m.open)-1]
	return nil
}

func (m *merged) Next() (*Entry, error) {
	for {
		if err := m.advance(); err != nil {
			return nil, err
		}
		if len(m.open) == 0 {
			return nil, io.EOF
		}
		m.open[0].taken = true
		if head := m.open[0].head; !head.milestone {
			return head, nil
		}
	}
}

func (m *merged) advance() error {
	if !m.started {
		m.started = true
		for _, rows := range m.all {
			c := &cursor{Rows: rows, taken: true}
			if err := c.fill(); err != nil {
				return err
			}
			if c.head != nil {
				heap.Push(m, c)
			}
		}
		return nil
	}
	if len(m.open) == 0 {
		return nil
	}
	if err := m.open[0].fill(); err != nil {
		return err
	}
	if m.open[0].head == nil {
		last := len(m.open) - 1
		m.open[0], m.open = m.open[last], m.open[:last]
	}
	if len(m.open) > 0 {
		heap.Fix(m, 0)
	}
	return nil
}

func (m *merged) Close() {
	for _, rows := range m.all {
		rows.Close()
	}
}
