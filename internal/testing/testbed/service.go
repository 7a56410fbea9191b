package testbed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

// Service is an application that is redeployed under traffic, and always asks for the first source. Its traffic is a
// [Workload] on the rows of tenant "load", and writes to other rows that a twin table gets too.
type Service struct {
	Table // only Apply, ApplyReadModifyWrite and ReadRow may be used

	bed      *Bed
	twin     *bigtable.Table
	app      atomic.Pointer[App]
	traffic  *Workload
	families atomic.Pointer[[]string] // those that it writes to beside the twin
	stop     context.CancelFunc
	mirror   sync.WaitGroup
	failures []error
}

// StartService starts a service with a proxy of that configuration, beside the table called twin.
func (b *Bed) StartService(cfg config.Config, twin string) *Service {
	b.T.Helper()
	s := &Service{bed: b, twin: b.Table(twin)}
	s.app.Store(b.AppWith(cfg))
	s.families.Store(&[]string{"e"})
	s.traffic = StartWorkload(1, []string{"load#u0#p0", "load#u0#p1", "load#u1#p0"}, cfg.Timing.Lease, s, s)
	ctx, stop := context.WithCancel(b.Ctx)
	s.stop = stop
	s.mirror.Go(func() { s.writeBoth(ctx, cfg.Timing.Lease/4) })
	b.T.Cleanup(s.end)
	return s
}

func (s *Service) table() Table { return s.app.Load().AsBefore() }

// Apply implements [Table].
func (s *Service) Apply(ctx context.Context, key string, m *bigtable.Mutation, opts ...bigtable.ApplyOption) error {
	return s.table().Apply(ctx, key, m, opts...)
}

// ApplyReadModifyWrite implements [Table].
func (s *Service) ApplyReadModifyWrite(
	ctx context.Context, key string, m *bigtable.ReadModifyWrite,
) (bigtable.Row, error) {
	return s.table().ApplyReadModifyWrite(ctx, key, m)
}

// ReadRow implements [Table].
func (s *Service) ReadRow(ctx context.Context, key string, opts ...bigtable.ReadOption) (bigtable.Row, error) {
	return s.table().ReadRow(ctx, key, opts...)
}

func (s *Service) writeBoth(ctx context.Context, pause time.Duration) {
	for n := 0; ctx.Err() == nil; n++ {
		families := *s.families.Load()
		mut := bigtable.NewMutation()
		if n%11 == 10 {
			mut.DeleteRow()
		} else {
			mut.Set(families[n%len(families)], "c", bigtable.Now().TruncateToMilliseconds(), fmt.Append(nil, n))
		}
		if err := s.both(fmt.Sprintf("twin%d#u%d#p%d", n%2, n%3, n%5), mut); err != nil {
			s.failures = append(s.failures, err)
		}
		time.Sleep(pause)
	}
}

func (s *Service) both(key string, mut *bigtable.Mutation) error {
	return errors.Join(s.Apply(s.bed.Ctx, key, mut), s.twin.Apply(s.bed.Ctx, key, mut))
}

// Deploy starts a proxy of another configuration, and closes the one before once its requests have ended.
func (s *Service) Deploy(cfg config.Config) {
	s.bed.T.Helper()
	old := s.app.Swap(s.bed.AppWith(cfg))
	time.Sleep(cfg.Timing.WriteTimeout)
	s.bed.Must(old.Proxy.Close(s.bed.Ctx))
}

func (s *Service) end() {
	s.stop()
	s.mirror.Wait()
	s.traffic.Stop()
}

// Stop ends the traffic, and fails the test if a request failed or a row is not linearizable. It deletes the rows
// that the twin lacks, and returns the table.
func (s *Service) Stop() Table {
	b := s.bed
	b.T.Helper()
	s.end()
	b.Must(errors.Join(append(s.failures, s.traffic.Stop()...)...))
	b.Must(s.traffic.Check(s))
	for _, key := range []string{"load#u0#p0", "load#u0#p1", "load#u1#p0"} {
		b.Delete(s, key)
	}
	return s.table()
}

// ChangeAndUnpack gives b's finished table and the twin a new family, and a TTL of 90 days for another. It then moves
// the table to a plain one, stops the service, and fails the test unless that is equal to the twin.
func (s *Service) ChangeAndUnpack(b *Bed, aging string) {
	b.T.Helper()
	const ttl = 90 * 24 * time.Hour
	table := b.Finished()
	_, err := table.AddFamily(b.Ctx, "x", row.GCRule{}, finished.Options{})
	b.Must(errors.Join(err, b.Admin.CreateColumnFamily(b.Ctx, "twin", "x")))
	_, err = table.SetGC(b.Ctx, aging, row.GCRule{MaxAge: ttl}, finished.Options{})
	b.Must(errors.Join(err, b.Admin.SetGCPolicy(b.Ctx, "twin", aging, bigtable.MaxAgePolicy(ttl))))
	s.families.Store(&[]string{"e", "x", aging})
	old := bigtable.NewMutation()
	old.Set(aging, "c", bigtable.Time(time.Now().Add(-2*ttl/3)).TruncateToMilliseconds(), []byte("kept by the new rule"))
	b.Must(s.both("twin0#old#p0", old))

	next := b.Successor("users_v3", Copy).Init()
	s.Deploy(next.As("app"))
	next.Migrate(tenants.Finished, tenants.Everyone)
	s.Deploy(next.FinishedAs("translator"))
	b.DeleteTable(Target)
	s.Stop()
	b.Server.Collect()
	for what, describe := range map[string]func(id string) []string{"rows": b.rowsOf, "families": b.familiesOf} {
		if got, want := describe("users_v3"), describe("twin"); !slices.Equal(got, want) {
			b.T.Errorf("the %s are\n%s\nand the twin's\n%s", what, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
	}
}

func (b *Bed) rowsOf(id string) []string { return b.Dump(b.Table(id), bigtable.InfiniteRange("")) }

func (b *Bed) familiesOf(id string) (lines []string) {
	info, err := b.Admin.TableInfo(b.Ctx, id)
	b.Must(err)
	for _, f := range info.FamilyInfos {
		lines = append(lines, f.Name+" "+strings.TrimPrefix(f.GCPolicy, "<never>"))
	}
	slices.Sort(lines)
	return lines
}
