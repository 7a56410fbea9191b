package writer

import (
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/mapper"
	"github.com/btmigrate/btmigrate/layout"
)

var errEmptyWrite = status.Error(codes.InvalidArgument, "btmigrate: the write has no mutations")

func errNoFamily(name string) error {
	return status.Errorf(codes.NotFound, "btmigrate: the table has no family %q", name)
}

// lower rewrites a write for a target that stores cells unchanged: it gets the target's key, loses
// what is excluded, and can neither see nor touch the meta family. It also returns the
// read-modify-write rules that it lost.
func (wr *Writer) lower(w *Request, finished bool) (out bt.Write, dropped []*pb.ReadModifyWriteRule, err error) {
	if len(w.Mutations)+len(w.Else)+len(w.Rules) == 0 {
		return out, nil, errEmptyWrite
	}
	out = bt.Write{Kind: w.Kind, Key: w.slot.Row, Idempotency: w.Idempotency}
	if out.Mutations, err = wr.lowerMutations(w.Key, w.Mutations, finished); err != nil {
		return out, nil, err
	}
	if out.Else, err = wr.lowerMutations(w.Key, w.Else, finished); err != nil {
		return out, nil, err
	}
	for _, rule := range w.Rules {
		switch {
		case wr.mapper.Rules.Column(rule.GetFamilyName(), rule.GetColumnQualifier()):
			dropped = append(dropped, rule)
		case wr.mapper.Shape().Hides(rule.GetFamilyName()):
			return out, nil, errNoFamily(rule.GetFamilyName())
		case !finished && !wr.mapper.Shape().Knows(rule.GetFamilyName()):
			return out, nil, wr.errUnknown(rule.GetFamilyName())
		default:
			out.Rules = append(out.Rules, rule)
		}
	}
	if w.Kind != bt.Conditional {
		return out, dropped, nil
	}
	if err := wr.mapper.CheckPredicate(w.Predicate); err != nil {
		return out, nil, err
	}
	predicate := w.Predicate
	if _, usesKey := eval.Shape(predicate); usesKey && !wr.mapper.Layout.Identity() {
		predicate, err = eval.BindKey(predicate, w.Key)
	}
	out.Predicate = bt.Chain(wr.mapper.Shape().Data, predicate)
	return out, nil, err
}

func (wr *Writer) lowerMutations(key string, muts []*pb.Mutation, finished bool) ([]*pb.Mutation, error) {
	muts, _ = wr.mapper.Rules.Mutations(key, muts)
	deletesRow := false
	for _, mut := range muts {
		if family := familyOf(mut); wr.mapper.Shape().Hides(family) {
			return nil, errNoFamily(family)
		}
		// A member that has yet to learn of a family would leave its cells behind when it deletes the row.
		addsCell := mut.GetSetCell() != nil || isAggregate(mut)
		if addsCell && !finished && !wr.mapper.Shape().Knows(familyOf(mut)) {
			return nil, wr.errUnknown(familyOf(mut))
		}
		deletesRow = deletesRow || mut.GetDeleteFromRow() != nil
	}
	if !deletesRow || finished {
		return muts, nil
	}
	var out []*pb.Mutation
	for _, mut := range muts {
		if mut.GetDeleteFromRow() != nil {
			out = wr.mapper.AppendClear(out, layout.Slot{}, mapper.Scope{})
		} else {
			out = append(out, mut)
		}
	}
	return out, nil
}

// familyOf returns the family that a mutation names, or "" if it names none.
func familyOf(mut *pb.Mutation) string {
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

// errUnknown is the error for a write to a family that not every member knows.
func (wr *Writer) errUnknown(family string) error {
	if wr.mapper.Shape().Kept.Family(family) == nil {
		return errNoFamily(family)
	}
	return wr.mapper.UnknownFamily(family)
}
