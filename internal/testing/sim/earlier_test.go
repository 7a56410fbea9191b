package sim

import (
	"bytes"
	"context"
	"path"
	"slices"
	"sync/atomic"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// Some runs begin at protocol 2, with proxies of the release that spoke it. Those are today's proxies, whose requests
// the network rewrites to what that release sent: it knows no row claims, and its first part ignores a seal. Soon after
// a tenant first reaches some rung they are replaced one by one, and somebody runs init to upgrade.

// upgradeState is how far the replacing has come.
type upgradeState struct {
	rung tenants.Rung // zero if the run begins at this release's protocol
	due  atomic.Bool
	// released is set once a proxy that starts is of this release.
	released atomic.Bool
}

// beginAtProtocol rewrites a log's only entry.
func beginAtProtocol(ctx context.Context, c *control.Control, protocol int) error {
	rec, err := c.Get(ctx, "log/0000000000000001")
	if err != nil {
		return err
	}
	entry, err := log.DecodeEntry(rec.Value)
	if err != nil {
		return err
	}
	entry.Protocol = protocol
	value, err := entry.Encode()
	if err != nil {
		return err
	}
	_, err = c.Swap(ctx, rec, value)
	return err
}

// beginEarlier decides whether the run begins at protocol 2.
func (w *world) beginEarlier() error {
	d := roll(w.seed, "upgrade", 0)
	if w.upset != noUpset || w.retiming.other.Lease > 0 || d.chance(0.4) {
		return nil
	}
	w.upgrade.rung = pick[tenants.Rung](d, 1, 2, 4, 4, 5, 6)
	w.count("runs begun by the earlier release", 1)
	c, err := control.Open(context.Background(), w.cfg)
	if err != nil {
		return err
	}
	defer c.Close()
	return beginAtProtocol(context.Background(), c, log.Protocol2)
}

// startsEarlier reports whether a proxy that starts now in s is of the earlier release. The last never is.
func (w *world) startsEarlier(s *seat) bool {
	return w.upgrade.rung > 0 && !w.upgrade.released.Load() && slices.Index(w.fleet, s) < w.proxies-1
}

// asEarlierRelease returns a call's request as the earlier release would have sent it.
func (c *call) asEarlierRelease() []byte {
	switch {
	case c.table == testbed.Control && bytes.Contains(c.request, []byte("member/")):
		return bytes.ReplaceAll(c.request, []byte(`"protocol":3`), []byte(`"protocol":2`))
	case c.table != testbed.Target || path.Base(c.method) != "CheckAndMutateRow":
		return c.request
	}
	var req pb.CheckAndMutateRowRequest
	c.p.w.must(proto.Unmarshal(c.request, &req))
	req.TrueMutations = slices.DeleteFunc(req.TrueMutations, erasesClaim)
	req.FalseMutations = slices.DeleteFunc(req.FalseMutations, erasesClaim)
	if either := req.PredicateFilter.GetInterleave(); either != nil && isPart(&req) {
		req.PredicateFilter = either.Filters[0] // the token, without the seal
	}
	c.p.w.count("conditional writes by the earlier release", 1)
	wire, err := proto.Marshal(&req)
	c.p.w.must(err)
	return wire
}

func erasesClaim(mut *pb.Mutation) bool { return proto.Equal(mut, meta.AppendToken(nil, nil)[0]) }

func (w *world) planUpgrade(e log.Entry) {
	if e.Kind == log.KindUpgrade { // members read it at different times
		d := roll(w.seed, "upgrade", 2)
		hot := pick(d, w.fitKeys()...)
		w.flurry(d, d.upTo(w.timing.Poll), hot)
		w.flurry(d, d.upTo(w.timing.Poll), hot)
	}
	if w.upgrade.rung == 0 || e.Kind != log.KindMove || e.To < w.upgrade.rung || w.upgrade.due.Swap(true) {
		return
	}
	d := roll(w.seed, "upgrade", 1)
	w.after(d.upTo(w.timing.Settle()), func() {
		w.upgrade.released.Store(true)
		for _, s := range w.fleet {
			w.replaceEarlier(d, s)
		}
		admin := &seat{name: "upgrader"}
		for w.log.Load().Protocol < log.Protocol3 && bt.Sleep(w.ending, d.upTo(w.timing.Settle())) == nil {
			p := w.newProcess(admin)
			stop := context.AfterFunc(w.ending, p.kill)
			w.note(p.name, "init, to upgrade: %v", w.runInit(p))
			stop()
			w.storm.bury(p)
		}
	})
}

func (w *world) replaceEarlier(d dice, s *seat) {
	for s.current.Load().earlier && bt.Sleep(w.ending, d.upTo(w.timing.Poll)) == nil {
		w.flurry(d, 0, pick(d, w.fitKeys()...))
		if !w.faultFree { // a request fails if its proxy stops
			w.restart(d, s, d.chance(0.3))
			continue
		}
		old := s.current.Load()
		w.startProxy(s)
		_ = bt.Sleep(w.ending, 3*w.timing.Settle()) // its requests have ended either way
		old.restarting.Store(true)
		w.stopProxy(old)
	}
}

// countShortcuts counts the requests that show row claims and bulk seals in use.
func (w *world) countShortcuts(c *call) {
	if c.table != testbed.Target {
		return
	}
	switch req := w.watch.request.(type) {
	case *pb.CheckAndMutateRowRequest:
		if len(req.PredicateFilter.GetChain().GetFilters()) == 4 && slices.ContainsFunc(req.TrueMutations, erasesClaim) {
			w.count("writes under a row claim", 1)
		}
	case *pb.MutateRowRequest:
		if slices.ContainsFunc(req.Mutations, erasesClaim) {
			w.count("blind replays", 1)
		}
	case *pb.MutateRowsRequest:
		if len(req.Entries) > 0 && slices.ContainsFunc(req.Entries[0].Mutations, setsSeal) {
			w.count("bulk seals", 1)
		}
	}
}

func setsSeal(mut *pb.Mutation) bool { return proto.Equal(mut, meta.SetSeal) }
