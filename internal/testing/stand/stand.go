// Package stand sets up a migration's source on an emulator of its own, for tests and the demo.
package stand

import (
	"context"
	"fmt"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
)

// Stand is an emulator with an empty source table.
type Stand struct {
	Server *emulator.Server
	// Client and Admin reach the source's instance directly.
	Client *bigtable.Client
	Admin  *bigtable.AdminClient
}

// Start starts an emulator and creates source on it. The caller must close the server.
func Start(
	ctx context.Context, opts emulator.Options, source config.Table, families map[string]bigtable.Family,
) (*Stand, error) {
	server, err := emulator.Start(opts)
	if err != nil {
		return nil, err
	}
	s := &Stand{Server: server}
	if err := s.create(ctx, source, families); err != nil {
		server.Close()
		return nil, fmt.Errorf("create the source: %w", err)
	}
	return s, nil
}

func (s *Stand) create(ctx context.Context, source config.Table, families map[string]bigtable.Family) (err error) {
	if s.Client, err = s.Server.Client(ctx, source.Project, source.Instance); err != nil {
		return err
	}
	if s.Admin, err = s.Server.AdminClient(ctx, source.Project, source.Instance); err != nil {
		return err
	}
	return s.Admin.CreateTableFromConf(ctx, &bigtable.TableConf{TableID: source.Table, ColumnFamilies: families})
}

// Connect returns cfg with every table sent to the emulator, which knows the calls as those of caller.
func (s *Stand) Connect(cfg config.Config, caller string) config.Config {
	cfg.Dial = func(context.Context, config.Table) (grpc.ClientConnInterface, error) {
		return s.Server.Conn(caller), nil
	}
	return cfg
}
