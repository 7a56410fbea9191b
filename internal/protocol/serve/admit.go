package serve

import (
	"context"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/follow"
	"github.com/btmigrate/btmigrate/internal/protocol/writer"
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
	if !f.Changing() {
		wr.Write(ctx, writes, own)
		return
	}
	var allowed []writer.Request
	var places []int
	for i := range writes {
		if writes[i].Result.Err = refuseUnborn(f, &writes[i].Write); writes[i].Result.Err == nil {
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

// refuseUnborn keeps cells out of a family that some translator would not carry, or not delete with its row.
func refuseUnborn(f *follow.Follower, w *bt.Write) error {
	var families []string
	for _, branch := range [][]*pb.Mutation{w.Mutations, w.Else} {
		for _, mut := range branch {
			families = append(families, mut.GetSetCell().GetFamilyName())
		}
	}
	for _, rule := range w.Rules {
		families = append(families, rule.GetFamilyName())
	}
	for _, family := range families {
		if f.Unborn(family) {
			return status.Errorf(codes.NotFound, "btmigrate: the table has no family %q yet: it is being added", family)
		}
	}
	return nil
}
