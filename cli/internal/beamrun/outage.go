package beamrun

import (
	"context"
	"errors"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/interval"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/rowsync"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/jobs/bigquery"
)

// passes reports whether err comes of something that ends without anybody's help.
func passes(err error) bool {
	return bt.Transient(err) || errors.Is(err, rowsync.ErrLapsed) ||
		errors.Is(err, bigquery.ErrUnavailable) || errors.Is(err, jobs.ErrKeyListExpired)
}

// throughOutages calls do until it ends in some other way than an outage, however long that takes. Dataflow
// would try an element again too, but at once, and it fails the whole pipeline the fourth time.
func throughOutages(ctx context.Context, cfg config.Config, do func() error) error {
	for pause := bt.NewBackoff(interval.OutageBackoff(cfg.LiveTiming())); ; {
		err := do()
		if err == nil || !passes(err) || ctx.Err() != nil {
			return err
		}
		cfg.Logger.WarnContext(ctx, "waiting for an outage to end", "error", err)
		if err := bt.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}
