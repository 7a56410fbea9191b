package workload

import "github.com/anishathalye/porcupine"

// rowState is what a row holds: the newest cell of d:c, and the counter e:n.
type rowState struct {
	value string
	count int64
}

type call struct {
	kind          string
	value, expect string
}

type reply struct {
	rowState
	matched bool
	unknown bool // the write failed, and may or may not have happened
}

// rowModel is one row of a table that serves one request at a time.
var rowModel = porcupine.Model{
	Init: func() any { return rowState{} },
	Step: func(state, input, output any) (bool, any) {
		s := state.(rowState)
		c := input.(call)
		got := output.(reply)
		switch c.kind {
		case "read":
			return got.rowState == s, s
		case "increment":
			s.count++
			return got.unknown || got.count == s.count, s
		case "set":
			s.value = c.value
		case "delete":
			s = rowState{}
		case "swap":
			matches := s.value != "" && s.value == c.expect
			if matches {
				s.value = c.value
			}
			return got.unknown || got.matched == matches, s
		}
		return true, s
	},
}
