package writer

import (
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/bigtable/eval"
	"github.com/btmigrate/btmigrate/internal/protocol/observe"
	"github.com/btmigrate/btmigrate/internal/protocol/routing"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

var writeSides = [...]observe.Side{
	routing.WriteSource:       observe.Source,
	routing.WriteThenSync:     observe.Both,
	routing.WriteJournalled:   observe.Both,
	routing.WriteIntended:     observe.Both,
	routing.WriteUnlessSealed: observe.Both,
	routing.WriteHome:         observe.Target,
	routing.WriteFinished:     observe.Target,
}

// classify finds a write's tenant, route and slot, and answers it if it cannot be served.
func (b *batch) classify(w *Request) {
	wr, state := b.writer, b.flight.State
	if err := bt.CheckKey(w.Key); err != nil { // no fault of the layout's, so it must not shut a gate
		w.answer(bt.Result{Err: err})
		return
	}
	var err error
	w.owner.Tenant, w.owner.Single, err = wr.mapper.Tenants.Find(w.Key)
	if err != nil && wr.rungs.At(state).All != routing.Only(tenants.RungPending) { // it may be any tenant's row
		w.answer(bt.Result{Err: bt.Refusal(err)})
		return
	}
	if w.owner.Single {
		w.rung = state.Rung(w.owner.Tenant)
		w.route = routing.Of(b.flight.Look, w.rung).Write
	} else {
		b.classifyUnfit(w)
	}
	wr.observer.Served(state, w.owner, observe.Write, w.rung, writeSides[w.route])
	if w.route == routing.WriteSource || !w.owner.Single {
		return
	}
	if w.route == routing.WriteFinished && state.Of(w.owner.Tenant).Skipped {
		w.answer(bt.Result{Err: Skipped(w.owner.Tenant)})
		return
	}
	if !wr.mapper.Rules.Empty() && b.exclude(w) {
		return
	}
	if w.slot, err = wr.mapper.Layout.Locate(w.Key); err != nil {
		w.slotless = true
		w.slot.Row = w.Key
		err = bt.Refusal(fmt.Errorf("row %q has no place in the target: %w", w.Key, err))
	} else if w.Kind == bt.Conditional {
		err = wr.mapper.Of(w.Key).CheckPredicate(w.Predicate)
	}
	if err == nil || w.route == routing.WriteThenSync {
		return
	}
	if bt.Refused(err) {
		wr.observer.Unservable(state, w.owner, err)
	}
	if (w.slotless && w.route != routing.WriteJournalled) || w.rung > tenants.RungSwitchRead {
		w.answer(bt.Result{Err: err})
	}
}

// classifyUnfit sends a key that fits no tenant to the source. If it lies among a tenant's rows, the
// target is first marked, so that scans of that tenant still find it.
func (b *batch) classifyUnfit(w *Request) {
	wr, state := b.writer, b.flight.State
	excluded := wr.mapper.Rules.Key(w.Key)
	switch {
	case excluded && state.Finished():
		w.answer(wr.discard(w.Write))
		return
	case excluded:
		return
	case state.CloseSeq != 0 || state.Finished():
		err := fmt.Errorf("row %q does not fit the key template %q, and the source is no longer in use",
			w.Key, wr.cfg.KeyText())
		w.answer(bt.Result{Err: bt.Refusal(err)})
		return
	case state.Rung(tenants.Everyone) >= tenants.RungStopWrite && !onlyDeletes(w):
		w.unfit = true
		wr.observer.UnfitWrite(state, w.Key)
	}
	tenant, ok := wr.mapper.Tenants.OfPrefix(w.Key)
	if !ok || b.classifyStray(w, tenant) {
		return
	}
	w.rung = state.Rung(tenant)
	if wr.marks.KnownStrays(tenant) {
		return
	}
	w.slotless = true
	w.slot.Row = w.Key
	if route := routing.Of(b.flight.Look, w.rung).Write; route >= routing.WriteJournalled {
		w.route = min(route, routing.WriteIntended)
	}
}

func onlyDeletes(w *Request) bool {
	return w.Kind == bt.Plain && len(w.Mutations) == 1 && w.Mutations[0].GetDeleteFromRow() != nil
}

// exclude applies the exclusions to a write, and reports whether its whole row is excluded. Until
// stop-write the source still gets everything, so that a rollback finds it there.
func (b *batch) exclude(w *Request) (wholeRow bool) {
	wr := b.writer
	_, touched := wr.mapper.Rules.Mutations(w.Key, w.Mutations)
	if _, also := wr.mapper.Rules.Mutations(w.Key, w.Else); also {
		touched = true
	}
	wholeRow = wr.mapper.Rules.Key(w.Key)
	for _, rule := range w.Rules {
		touched = touched || wholeRow || wr.mapper.Rules.Column(rule.GetFamilyName(), rule.GetColumnQualifier())
	}
	if touched {
		wr.observer.UsedExcluded(b.flight.State, w.owner, observe.Write)
	}
	switch {
	case wholeRow && w.route >= routing.WriteHome:
		w.answer(wr.discard(w.Write))
	case wholeRow:
		w.route = routing.WriteSource
	}
	return wholeRow
}

// forSource returns w as the source gets it. From switch-read on, a predicate sees what reads see.
func (b *batch) forSource(w *Request) bt.Write {
	out, wr := w.Write, b.writer
	switch {
	case w.Kind != bt.Conditional || w.rung < tenants.RungSwitchRead || !w.owner.Single:
	case wr.mapper.Rules.Key(w.Key):
		out.Predicate = bt.BlockAll
	default:
		out.Predicate = wr.mapper.Of(w.Key).OnVisible(w.Predicate)
	}
	return out
}

// discard answers a write to an excluded row, which is always empty.
func (wr *Writer) discard(w bt.Write) (res bt.Result) {
	if w.Kind == bt.ReadModifyWrite {
		res.Row, res.Err = wr.withDropped(w.Key, nil, w.Rules)
	}
	return res
}

// withDropped answers the rules on excluded columns as if these were empty, beside the real answer.
func (wr *Writer) withDropped(key string, answer *pb.Row, dropped []*pb.ReadModifyWriteRule) (*pb.Row, error) {
	if len(dropped) == 0 {
		return &pb.Row{Key: []byte(key), Families: answer.GetFamilies()}, nil
	}
	var schema row.Schema
	for _, rule := range dropped {
		schema.Families = append(schema.Families, row.Family{Name: rule.FamilyName})
	}
	cells, err := eval.ReadModifyWrite(nil, dropped, schema, wr.cfg.Now())
	for _, family := range answer.GetFamilies() {
		for _, column := range family.Columns {
			for _, c := range column.Cells {
				cells = append(cells, row.Cell{
					Family: family.Name, Qualifier: column.Qualifier, Timestamp: c.TimestampMicros, Value: c.Value,
				})
			}
		}
	}
	row.Sort(cells)
	return eval.RowProto(row.Row{Key: key, Cells: cells}), err
}

// Skipped is the error for a request of a tenant that a finished migration has left behind.
func Skipped(tenant string) error {
	return status.Errorf(codes.FailedPrecondition,
		"btmigrate: tenant %s was skipped, so its rows stayed in the source, which is no longer in use", text.Show(tenant))
}
