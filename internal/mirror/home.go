package mirror

import (
	"context"
	"errors"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/layout"
	"github.com/btmigrate/btmigrate/row"
)

// Attempt is how a try at writing to a row's home in the target went.
type Attempt uint8

// The outcomes. After any but Done, nothing of the write has been applied.
const (
	Done    Attempt = iota // the write has its result, which may be an error
	Blocked                // the row is now sealed, but still has intents
	Lost                   // another writer changed the row first
)

// HomeWrite is a write of the application's, bound for the target.
type HomeWrite struct {
	bt.Write
	Slot   layout.Slot
	Result bt.Result
}

// replacesRow reports whether the write's outcome is the same whatever the row held.
func (w *HomeWrite) replacesRow() bool {
	deletes := func(mut *pb.Mutation) bool { return mut.GetDeleteFromRow() != nil }
	return w.Kind == bt.Plain && slices.ContainsFunc(w.Mutations, deletes)
}

// WriteHome makes one attempt to move a row's home to the target and apply writes there. Several
// writes must share one target row under a shared layout. Whatever moves a home sets a new token in
// the same step, or a sync still on its way would overwrite the write.
func (m *Mirror) WriteHome(ctx context.Context, writes []*HomeWrite, finished bool) Attempt {
	if !m.Layout.Native() {
		return m.swap(ctx, writes, finished)
	}
	w := writes[0]
	write, dropped, err := m.Lower(w, finished)
	if err != nil {
		w.Result = bt.Result{Err: err}
		return Done
	}
	if !finished {
		inOne := write.Kind == bt.Plain && write.Idempotency == nil && len(write.Mutations)+2 <= bt.MaxMutations &&
			!slices.ContainsFunc(write.Mutations, isAggregate)
		move := []*pb.Mutation{setSeal, setToken()}
		if inOne {
			move = append(move, write.Mutations...)
		}
		res := m.Target.Apply(ctx, bt.Write{
			Kind: bt.Conditional, Key: write.Key, Predicate: anyIntent, Mutations: move[:1], Else: move,
		})
		if res.Err == nil && res.Matched {
			return Blocked
		}
		if w.Result = (bt.Result{Err: res.Err}); res.Err != nil || inOne {
			return Done
		}
	}
	w.Result = m.forward(ctx, w.Key, write, dropped)
	return Done
}

func isAggregate(mut *pb.Mutation) bool {
	return mut.GetAddToCell() != nil || mut.GetMergeToCell() != nil
}

// forward sends a lowered write, of which the exclusions may have left nothing, to its home.
func (m *Mirror) forward(ctx context.Context, key string, w bt.Write, dropped []*pb.ReadModifyWriteRule) (res bt.Result) {
	switch {
	case len(w.Mutations)+len(w.Else)+len(w.Rules) > 0:
		res = m.Target.Apply(ctx, w)
	case w.Kind == bt.Conditional:
		found, err := m.Target.Row(ctx, w.Key, w.Predicate)
		res = bt.Result{Matched: len(found.Cells) > 0, Err: err}
	}
	if w.Kind == bt.ReadModifyWrite && res.Err == nil {
		res.Row, res.Err = m.withDropped(key, res.Row, dropped)
	}
	return res
}

// Discard answers a write to an excluded row, which is always empty.
func (m *Mirror) Discard(w bt.Write) (res bt.Result) {
	if w.Kind == bt.ReadModifyWrite {
		res.Row, res.Err = m.withDropped(w.Key, nil, w.Rules)
	}
	return res
}

// withDropped answers the rules on excluded columns as if these were empty, beside the real answer.
func (m *Mirror) withDropped(key string, answer *pb.Row, dropped []*pb.ReadModifyWriteRule) (*pb.Row, error) {
	if len(dropped) == 0 {
		return &pb.Row{Key: []byte(key), Families: answer.GetFamilies()}, nil
	}
	var schema row.Schema
	for _, rule := range dropped {
		schema.Families = append(schema.Families, row.Family{Name: rule.FamilyName})
	}
	cells, err := eval.ReadModifyWrite(nil, dropped, schema, m.Config.Now())
	for _, family := range answer.GetFamilies() {
		for _, column := range family.Columns {
			for _, c := range column.Cells {
				cells = append(cells, row.Cell{Family: family.Name, Qualifier: column.Qualifier, Timestamp: c.TimestampMicros, Value: c.Value})
			}
		}
	}
	row.Sort(cells)
	return eval.RowProto(row.Row{Key: key, Cells: cells}), err
}

var errEmptyWrite = status.Error(codes.InvalidArgument, "btmigrate: the write has no mutations")

func errNoFamily(name string) error {
	return status.Errorf(codes.NotFound, "btmigrate: the table has no family %q", name)
}

// errUnknown is the error for a write to a family that not every member knows.
func (s *Shape) errUnknown(family string) error {
	if s.Kept.Family(family) == nil {
		return errNoFamily(family)
	}
	return UnknownFamily(family)
}

// Lower rewrites a write for a target that stores cells unchanged: it gets the target's key, loses
// what is excluded, and can neither see nor touch the meta family. It also returns the
// read-modify-write rules that it lost.
func (m *Mirror) Lower(w *HomeWrite, finished bool) (out bt.Write, dropped []*pb.ReadModifyWriteRule, err error) {
	if len(w.Mutations)+len(w.Else)+len(w.Rules) == 0 {
		return out, nil, errEmptyWrite
	}
	out = bt.Write{Kind: w.Kind, Key: w.Slot.Row, Idempotency: w.Idempotency}
	if out.Mutations, err = m.lowerMutations(w.Key, w.Mutations, finished); err != nil {
		return out, nil, err
	}
	if out.Else, err = m.lowerMutations(w.Key, w.Else, finished); err != nil {
		return out, nil, err
	}
	for _, rule := range w.Rules {
		switch {
		case m.Rules.Column(rule.GetFamilyName(), rule.GetColumnQualifier()):
			dropped = append(dropped, rule)
		case m.Shape().hides(rule.GetFamilyName()):
			return out, nil, errNoFamily(rule.GetFamilyName())
		case !finished && !m.Shape().Knows(rule.GetFamilyName()):
			return out, nil, m.Shape().errUnknown(rule.GetFamilyName())
		default:
			out.Rules = append(out.Rules, rule)
		}
	}
	if w.Kind != bt.Conditional {
		return out, dropped, nil
	}
	if err := m.CheckPredicate(w.Predicate); err != nil {
		return out, nil, err
	}
	predicate := w.Predicate
	if _, usesKey := eval.Shape(predicate); usesKey && !m.Layout.Identity() {
		predicate, err = eval.BindKey(predicate, w.Key)
	}
	out.Predicate = bt.Chain(m.Shape().data, predicate)
	return out, nil, err
}

// CheckPredicate returns an error for a predicate that leaves no room for hiding the meta family or
// the exclusions from it, or that the target would judge by another order of families.
func (m *Mirror) CheckPredicate(predicate *pb.RowFilter) error {
	shape := m.Shape()
	var problem string
	switch {
	case (m.Layout.Native() || shape.Keep != nil) && !Nests(predicate, 1, shape.Keep):
		problem = "the predicate is too close to Bigtable's limits on a filter's size or depth to be wrapped"
	case shape.misordered && eval.UsesOrder(predicate).Match:
		problem = "the predicate counts cells across families, which the target returns in another order than the source"
	default:
		return nil
	}
	if _, err := eval.Compile(predicate); err != nil {
		return err
	}
	return Refusal(errors.New(problem))
}

func (m *Mirror) lowerMutations(key string, muts []*pb.Mutation, finished bool) ([]*pb.Mutation, error) {
	muts, _ = m.Rules.Mutations(key, muts)
	deletesRow := false
	for _, mut := range muts {
		if family := FamilyOf(mut); m.Shape().hides(family) {
			return nil, errNoFamily(family)
		}
		// A member that has yet to learn of a family would leave its cells behind when it deletes the row.
		addsCell := mut.GetSetCell() != nil || isAggregate(mut)
		if addsCell && !finished && !m.Shape().Knows(FamilyOf(mut)) {
			return nil, m.Shape().errUnknown(FamilyOf(mut))
		}
		deletesRow = deletesRow || mut.GetDeleteFromRow() != nil
	}
	if !deletesRow || finished {
		return muts, nil
	}
	var out []*pb.Mutation
	for _, mut := range muts {
		if mut.GetDeleteFromRow() != nil {
			out = m.appendClear(out, layout.Slot{}, Scope{})
		} else {
			out = append(out, mut)
		}
	}
	return out, nil
}

// FamilyOf returns the family that a mutation names, or "" if it names none.
func FamilyOf(mut *pb.Mutation) string {
	switch k := mut.GetMutation().(type) {
	case *pb.Mutation_SetCell_:
		return k.SetCell.GetFamilyName()
	case *pb.Mutation_AddToCell_:
		return k.AddToCell.GetFamilyName()
	case *pb.Mutation_MergeToCell_:
		return k.MergeToCell.GetFamilyName()
	case *pb.Mutation_DeleteFromColumn_:
		return k.DeleteFromColumn.GetFamilyName()
	case *pb.Mutation_DeleteFromFamily_:
		return k.DeleteFromFamily.GetFamilyName()
	}
	return ""
}
