package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/jobs/plan"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestPlanForeseesWhichRangesAreRefused(t *testing.T) {
	for _, s := range slices.Concat(scenarios, shapedScenarios) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(s.name, "/", seed), func(t *testing.T) { run(t, s, seed, (*world).foresee) })
		}
	}
}

// foresee has each of some services read a random range at pending, and compares what plan then says of it with what
// happens to it at stop-write.
func (w *world) foresee() {
	w.fill()
	reads := map[string]*pb.ReadRowsRequest{}
	for i := range 3 * *pace {
		service := fmt.Sprint("reader-", i)
		reads[service] = &pb.ReadRowsRequest{Rows: &pb.RowSet{RowRanges: []*pb.RowRange{w.g.rowRange()}}}
		w.startProxy(w.as(service)).do(reads[service])
	}
	time.Sleep(w.Config.Timing.Lease)
	warned := w.warnedServices()

	w.Force(tenants.RungStopWrite, tenants.Everyone)
	proxy := w.startProxy(w.as("later"))
	for service, req := range reads {
		got := proxy.do(req)
		refused := got.code() == codes.FailedPrecondition
		if !refused && w.holdsNoRow(req.Rows) {
			continue
		}
		if foreseen := slices.Contains(warned, service); foreseen != refused {
			w.T.Errorf("plan warns of %v: %t; at stop-write it gives %v", req.Rows, foreseen, got.err)
		}
	}
}

// holdsNoRow reports whether no key of rows has a place in the target. Plan may warn of such a range for nothing.
func (w *world) holdsNoRow(rows *pb.RowSet) bool {
	for _, r := range bt.Ranges(rows) {
		if cover, err := w.layout.Cover(r); err != nil || len(cover) > 0 {
			return false
		}
	}
	return true
}

// warnedServices returns the services whose ranges the layout would refuse, according to plan.
func (w *world) warnedServices() (services []string) {
	p, err := plan.Make(w.Ctx, w.Config, plan.Options{})
	w.Must(err)
	w.Must(p.RangesUnknown)
	for _, kind := range p.Ranges {
		if kind.Refusal != "" {
			services = append(services, kind.Services...)
		}
	}
	return services
}
