package main

import (
	"context"
	"errors"
	"time"

	"cloud.google.com/go/bigtable"
	"github.com/launchdarkly/go-sdk-common/v3/ldcontext"
	"github.com/launchdarkly/go-sdk-common/v3/ldmigration"
	"github.com/launchdarkly/go-sdk-common/v3/ldvalue"
	ld "github.com/launchdarkly/go-server-sdk/v7"
	"github.com/launchdarkly/go-server-sdk/v7/ldcomponents"
	"github.com/launchdarkly/go-server-sdk/v7/testhelpers/ldtestdata"
)

const migrationFlag = "migration"

// darkly is LaunchDarkly's migration API over two stock clients. Its flag is local and it sends no
// events, so it contacts nothing.
type darkly struct {
	flags    *ldtestdata.TestDataSource
	migrator ld.Migrator
	tenant   ldcontext.Context
}

// call is a request for either table.
type call func(*bigtable.Table) error

func (l *lab) newDarkly(ctx context.Context, source, target string) (*darkly, error) {
	d := &darkly{flags: ldtestdata.DataSource(), tenant: ldcontext.NewWithKind("tenant", tenant)}
	d.setStage(ldmigration.Off)
	client, err := ld.MakeCustomClient("offline", ld.Config{
		DataSource: d.flags, Events: ldcomponents.NoEvents(), DiagnosticOptOut: true, Logging: ldcomponents.NoLogging(),
	}, time.Second)
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, client.Close)
	var sides [2]ld.MigrationImplFn
	for i, id := range []string{source, target} {
		stock, err := l.connect(ctx, l.addr)
		if err != nil {
			return nil, err
		}
		table := stock.Open(id)
		sides[i] = func(payload any) (any, error) { return nil, payload.(call)(table) }
	}
	d.migrator, err = ld.Migration(client).Read(sides[0], sides[1], nil).Write(sides[0], sides[1]).Build()
	return d, err
}

func (d *darkly) setStage(stage ldmigration.Stage) {
	d.flags.Update(d.flags.Flag(migrationFlag).ValueForAll(ldvalue.String(string(stage))))
}

// write makes a write at a stage that has both tables written.
func (d *darkly) write(c call) error {
	res := d.migrator.Write(migrationFlag, d.tenant, ldmigration.Off, c)
	first := res.GetAuthoritativeResult()
	second := res.GetNonAuthoritativeResult()
	if second == nil {
		return errors.Join(errors.New("LaunchDarkly wrote to one table only"), first.GetError())
	}
	return second.GetError()
}
