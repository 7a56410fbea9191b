package testbed

import (
	"bytes"
	"slices"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/finished"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/tenants"
)

// Finish takes the whole table from pending to its end, with a proxy of its own.
func (b *Bed) Finish() {
	b.T.Helper()
	app := b.App("finishing")
	b.Migrate(tenants.Finished, tenants.Everyone)
	b.Must(app.Proxy.Close(b.Ctx))
}

// FinishedAs is [Bed.As] with `finished: true`.
func (b *Bed) FinishedAs(caller string) config.Config {
	cfg := b.As(caller)
	cfg.Finished = true
	return cfg
}

// Translator starts a translator under a caller name.
func (b *Bed) Translator(caller string) *App {
	b.T.Helper()
	return b.AppWith(b.FinishedAs(caller))
}

// Finished opens the finished table under the caller name "schema".
func (b *Bed) Finished() *finished.Table {
	b.T.Helper()
	table, err := finished.Open(b.Ctx, b.FinishedAs("schema"))
	b.Must(err)
	b.T.Cleanup(func() { _ = table.Close() })
	return table
}

// Successor returns the bed of a further migration from b's target, which is called as its own target is. It has
// not been initialised.
func (b *Bed) Successor(target string, layout config.Layout) *Bed {
	b.T.Helper()
	cfg := b.Config
	cfg.Name = target
	cfg.Source = b.Config.Target
	cfg.Target.Table = target
	cfg.Control = config.Table{}
	cfg.Layout = layout
	if n := len(cfg.Shapes); n > 0 { // the last takes every key
		cfg.Key = cfg.Shapes[n-1].Key
		cfg.Shapes = nil
	}
	cfg, err := cfg.Resolved()
	b.Must(err)
	return &Bed{T: b.T, Ctx: b.Ctx, Stand: b.Stand, Config: cfg}
}

// Init runs init, and returns b.
func (b *Bed) Init() *Bed {
	b.T.Helper()
	_, err := cutover.Init(b.Ctx, b.Config)
	b.Must(err)
	return b
}

// AsBefore returns the app's table under the first source's name, which the application never stops using.
func (a *App) AsBefore() Table { return a.Client.Open(Source) }

// ReadsMarker matches a read of a table's marker row.
func ReadsMarker(req proto.Message) bool {
	read, ok := req.(*pb.ReadRowsRequest)
	return ok && slices.ContainsFunc(read.GetRows().GetRowKeys(), func(key []byte) bool {
		return bytes.Equal(key, []byte(meta.MarkerKey))
	})
}
