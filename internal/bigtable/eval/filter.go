// Package eval applies Bigtable's filters, mutations and garbage-collection rules to cells held in
// memory, for layouts whose cells Bigtable cannot see.
//
// It follows the documentation of the service's protocol rather than the emulator. Cells go in and
// come out in the order of [row.Compare]; inputs are never modified, and results may share memory
// with them. Errors are gRPC statuses, ready to be returned to the application.
package eval

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/row"
)

// Each interleave in a chain can double a row, so a small filter can ask for more cells than there
// is memory. Summed over its steps, a filter may handle this many cells beyond those of the row.
const (
	surplusBase    = 1 << 19
	surplusPerCell = 4
)

var errTooManyCells = invalid("filter: its interleaves make too many copies of the row's cells")

// Filter is a compiled row filter. It is safe for concurrent use.
type Filter struct {
	root  step     // nil passes everything
	order []string // see InOrder
}

// step is one node of a filter. It must not modify in.
type step func(r *run, in []row.Cell) []row.Cell

// run is the state of one filter on one row.
type run struct {
	key    string
	order  []string
	size   int // cells in the row
	budget int // surplus cells left; once it is negative every step yields nothing
	sunk   []row.Cell
}

// Compile validates f as the service does and prepares it. A nil filter passes every cell. Errors
// have the code InvalidArgument.
func Compile(f *pb.RowFilter) (*Filter, error) {
	if f.GetFilter() == nil {
		return &Filter{}, nil
	}
	if err := checkBounds(f); err != nil {
		return nil, err
	}
	root, err := new(compiler).compile(f)
	if err != nil {
		return nil, err
	}
	return &Filter{root: root}, nil
}

// Apply returns the cells of r that the filter yields. The result may be a part of r.Cells.
func (f *Filter) Apply(r row.Row) ([]row.Cell, error) {
	if f == nil || f.root == nil {
		return r.Cells, nil
	}
	state := &run{key: r.Key, order: f.order, size: len(r.Cells), budget: surplusBase + surplusPerCell*len(r.Cells)}
	out := state.do(f.root, r.Cells)
	if len(state.sunk) > 0 {
		out = state.pool(state.sunk, out)
		row.Sort(out)
	}
	if state.budget < 0 {
		return nil, errTooManyCells
	}
	return out, nil
}

func (r *run) do(s step, in []row.Cell) []row.Cell {
	if len(in) == 0 || !r.spend(len(in)-r.size) {
		return nil
	}
	return s(r, in)
}

// pool appends cells to dst, which the run must own, if the budget allows.
func (r *run) pool(dst, cells []row.Cell) []row.Cell {
	if !r.spend(min(len(cells), len(dst)+len(cells)-r.size)) {
		return nil
	}
	return append(dst, cells...)
}

func (r *run) spend(surplus int) bool {
	r.budget -= max(surplus, 0)
	return r.budget >= 0
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
