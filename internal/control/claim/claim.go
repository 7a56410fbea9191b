// Package claim records which migration is replacing a table, where a second init will look: in a
// small table of the source's instance, so that the source itself is not changed.
//
// A claim counts for as long as the target that it names exists. Each has a column of its own, and a
// claimant writes before it reads, so of two that race at least one sees the other.
package claim

import (
	"context"
	"encoding/json"
	"fmt"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/row"
)

// TableID names the table, of which each instance has at most one.
const TableID = "btmigrate_claims"

const (
	family = "c"
	format = 1
	// longestChain bounds how many migrations in a row are followed.
	longestChain = 16
)

// Claim says that a migration moves a table's data to a target.
type Claim struct {
	Format    int    `json:"format"`
	Migration string `json:"migration"`
	Project   string `json:"project"`
	Instance  string `json:"instance"`
	Table     string `json:"table"`
	// Names lists, with spaces between, the tables that the target has taken over from, once it is a plain table.
	Names string `json:"names,omitempty"`
}

// Target returns the full name of the table that the data goes to.
func (c Claim) Target() string {
	return config.Table{Project: c.Project, Instance: c.Instance, Table: c.Table}.Name()
}

// Claims reads and writes claims on behalf of one migration.
type Claims struct {
	Config config.Config
	// Former is the full name of a target that the migration is giving up. The claim for that is no other's.
	Former string
}

// Own returns the migration's claim.
func (c Claims) Own() Claim {
	t := c.Config.Target
	return Claim{Format: format, Migration: c.Config.Name, Project: t.Project, Instance: t.Instance, Table: t.Table}
}

// Check reports whether the source has the migration's own claim, and returns that of any other whose
// target holds its data.
func (c Claims) Check(ctx context.Context) (own bool, other *Claim, err error) {
	claims, err := c.read(ctx, c.Config.Source)
	for _, claim := range claims {
		if claim.Target() == c.Config.Target.Name() {
			own = true
		} else if other == nil && err == nil && claim.Target() != c.Former {
			other, err = c.holder(ctx, claim, longestChain)
		}
	}
	return own, other, err
}

// holder returns claim if its target exists, or else the claim by which that target was replaced in turn.
func (c Claims) holder(ctx context.Context, claim Claim, links int) (*Claim, error) {
	target := c.reach(claim)
	err := c.admin(ctx, target, func(a *bt.TableAdmin) error {
		_, err := a.Describe(ctx)
		return err
	})
	switch status.Code(err) {
	case codes.OK, codes.PermissionDenied:
		return &claim, nil
	case codes.NotFound:
	default:
		return nil, err
	}
	later, err := c.read(ctx, target)
	for _, next := range later {
		if links == 0 || next.Target() == c.Config.Target.Name() || next.Target() == c.Config.Source.Name() {
			continue
		}
		if found, err := c.holder(ctx, next, links-1); found != nil || err != nil {
			return found, err
		}
	}
	return nil, err
}

// reach returns a claim's target, with the endpoint and profile by which its instance is reached.
func (c Claims) reach(claim Claim) config.Table {
	t := config.Table{
		Project: claim.Project, Instance: claim.Instance, Table: claim.Table, Endpoint: c.Config.Source.Endpoint,
	}
	for _, known := range []config.Table{c.Config.Source, c.Config.Target} {
		if known.InstanceName() == t.InstanceName() {
			t.Endpoint = known.Endpoint
			t.AppProfile = known.AppProfile
		}
	}
	return t
}

// Stake claims the source. If another migration has too, it takes its claim back and returns that one's.
func (c Claims) Stake(ctx context.Context) (other *Claim, err error) {
	source := c.Config.Source
	if err := c.createTable(ctx); err != nil {
		return nil, err
	}
	value, err := json.Marshal(c.Own())
	if err != nil {
		return nil, err
	}
	if err := c.write(ctx, source, bt.Set(family, []byte(c.Own().Target()), 0, value)); err != nil {
		return nil, err
	}
	_, other, err = c.Check(ctx)
	if other != nil {
		err = c.Withdraw(ctx)
	}
	return other, err
}

// Withdraw removes the migration's claim.
func (c Claims) Withdraw(ctx context.Context) error {
	return unlessAbsent(c.write(ctx, c.Config.Source, bt.DeleteColumn(family, []byte(c.Own().Target()), 0, 0)))
}

// FreeTarget removes the claims on an earlier table of the target's name. The target must be new.
func (c Claims) FreeTarget(ctx context.Context) error {
	return unlessAbsent(c.write(ctx, c.Config.Target, bt.DeleteRow()))
}

func unlessAbsent(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func beside(t config.Table) config.Table {
	t.Table = TableID
	return t
}

func (c Claims) admin(ctx context.Context, t config.Table, do func(*bt.TableAdmin) error) error {
	admin, err := bt.OpenAdmin(ctx, c.Config, t)
	if err != nil {
		return err
	}
	defer admin.Close()
	return do(admin)
}

// with retries do on the table that holds the claims on t.
func (c Claims) with(ctx context.Context, t config.Table, do func(context.Context, *bt.Table) error) error {
	t = beside(t)
	conn, err := bt.Dial(ctx, c.Config, t, bt.Light)
	if err != nil {
		return err
	}
	defer conn.Close()
	table := bt.NewTable(conn, t.Name(), t.AppProfile)
	if err := bt.Do(ctx, c.Config.LiveTiming().WriteTimeout,
		func(ctx context.Context) error { return do(ctx, table) }); err != nil {
		return fmt.Errorf("the claims in %s: %w", t.Name(), err)
	}
	return nil
}

func (c Claims) write(ctx context.Context, t config.Table, mut *pb.Mutation) error {
	return c.with(ctx, t, func(ctx context.Context, table *bt.Table) error { return table.Mutate(ctx, t.Table, mut) })
}

func (c Claims) read(ctx context.Context, t config.Table) ([]Claim, error) {
	var found row.Row
	err := c.with(ctx, t, func(ctx context.Context, table *bt.Table) (err error) {
		found, err = table.Row(ctx, t.Table, nil)
		return err
	})
	claims := make([]Claim, len(found.Cells))
	for i, cell := range found.Cells {
		if err := versioned.Unmarshal(cell.Value, &claims[i], &claims[i].Format, format); err != nil {
			return nil, fmt.Errorf("read a claim on %s: %w", t.Name(), err)
		}
	}
	return claims, unlessAbsent(err)
}
