package serve

import (
	"cmp"
	"context"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
	"github.com/btmigrate/btmigrate/row"
)

// Admitted passes on to wr those of writes that the table's revision allows, and answers the others.
func Admitted(ctx context.Context, f *follow.Follower, wr *writer.Writer, writes []writer.Request, own *bt.Table) {
	deadline, err := f.AdmitWrite(ctx)
	if err != nil {
		for i := range writes {
			writes[i].Result.Err = err
		}
		return
	}
	if asked, bounded := ctx.Deadline(); !deadline.IsZero() && (!bounded || asked.After(deadline)) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	schema := f.Writable()
	refused := func(w writer.Request) bool { return check(&w.Write, schema) != nil }
	if schema == nil || !slices.ContainsFunc(writes, refused) {
		wr.Write(ctx, writes, own)
		return
	}
	var allowed []writer.Request
	var places []int
	for i := range writes {
		writes[i].Result.Err = check(&writes[i].Write, schema)
		if writes[i].Result.Err == nil {
			allowed = append(allowed, writes[i])
			places = append(places, i)
		}
	}
	if len(allowed) > 0 {
		wr.Write(ctx, allowed, own)
	}
	for i, place := range places {
		writes[place].Result = allowed[i].Result
	}
}

// Forward is [writer.Writer.Forward], unless the table has a revision to go by.
func Forward(
	ctx context.Context, f *follow.Follower, wr *writer.Writer, write *bt.Verbatim, own *bt.Table, reply func(any) error,
) (forwarded bool, err error) {
	if deadline, refusal := f.AdmitWrite(ctx); refusal == nil && deadline.IsZero() {
		return wr.Forward(ctx, write, own, reply)
	}
	return false, nil
}

// check refuses a write that would rewrite a family which schema lacks. It comes before the row is read, as a
// family that became known in between would be stored without its cells.
func check(w *bt.Write, schema *row.Schema) (err error) {
	named := func(family string) {
		if err == nil && family != "" && schema.Family(family) == nil {
			err = status.Errorf(codes.NotFound, "btmigrate: the table has no family %q", family)
		}
	}
	for _, branch := range [][]*pb.Mutation{w.Mutations, w.Else} {
		for _, mut := range branch {
			named(cmp.Or(mut.GetSetCell().GetFamilyName(), mut.GetDeleteFromColumn().GetFamilyName()))
		}
	}
	for _, rule := range w.Rules {
		named(rule.GetFamilyName())
	}
	return err
}
