package cutover_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/verify"
)

const key = "acme#u#p"

// eachLayout runs test under copy, salted copy and pack.
func eachLayout(t *testing.T, opts testbed.Options, test func(*testing.T, *testbed.Bed)) {
	for name, layout := range testbed.Ordered {
		opts.Layout = layout
		t.Run(name, func(t *testing.T) { testbed.Run(t, opts, test) })
	}
}

// eachFormat is eachLayout, and version 1 of pack as well.
func eachFormat(t *testing.T, opts testbed.Options, test func(*testing.T, *testbed.Bed)) {
	eachLayout(t, opts, test)
	opts.Layout = testbed.PackV1
	t.Run("pack-v1", func(t *testing.T) { testbed.Run(t, opts, test) })
}

func isPackV1(b *testbed.Bed) bool { return b.Config.Layout.Options["version"] == "1" }

func isPack(b *testbed.Bed) bool { return b.Config.Layout.Kind == "pack" }

func withRule(rule bigtable.GCPolicy) testbed.Options {
	return testbed.Options{Families: map[string]bigtable.Family{"d": {GCPolicy: rule}, "e": {}}}
}

func set(b *testbed.Bed, table testbed.Table, key, family string, at bigtable.Timestamp, value string) error {
	mut := bigtable.NewMutation()
	mut.Set(family, "c", at, []byte(value))
	return table.Apply(b.Ctx, key, mut)
}

// in returns the timestamp of a moment from now.
func in(d time.Duration) bigtable.Timestamp {
	return bigtable.Time(time.Now().Add(d)).TruncateToMilliseconds()
}

func all(b *testbed.Bed, table testbed.Table) string {
	b.T.Helper()
	return strings.Join(b.Dump(table, bigtable.InfiniteRange("")), "\n")
}

func wantSourcesRows(t *testing.T, b *testbed.Bed, app testbed.Table) {
	t.Helper()
	if got, want := all(b, app), all(b, b.Table(testbed.Source)); got != want {
		t.Errorf("the application reads\n%s\nand the source holds\n%s", got, want)
	}
}

func increment(b *testbed.Bed, table testbed.Table, key string, by int64) int64 {
	b.T.Helper()
	rule := bigtable.NewReadModifyWrite()
	rule.Increment("d", "n", by)
	r, err := table.ApplyReadModifyWrite(b.Ctx, key, rule)
	b.Must(err)
	return int64(binary.BigEndian.Uint64(r["d"][0].Value))
}

func sweep(b *testbed.Bed, opts verify.Options) (jobs.Result, error) {
	opts.Tenants = acme
	return verify.Sweep(b.Ctx, b.Config, opts)
}

func mustInit(b *testbed.Bed, confirm string) string {
	b.T.Helper()
	done, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{Confirm: confirm})
	b.Must(err)
	return strings.Join(done, "\n")
}

// cutOff keeps a process from the control table.
func cutOff(b *testbed.Bed, caller string) (heal func()) {
	return b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Control, Caller: caller}, Err: errDown})
}

var errDown = status.Error(codes.Unavailable, "down")

func wantWarning(t *testing.T, b *testbed.Bed, part string) {
	t.Helper()
	warnings := statusOf(b).Warnings
	if !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, part) }) {
		t.Errorf("status warns of %q, and not of %q", warnings, part)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error that says %q", err, part)
	}
}

// open starts a proxy and closes it again.
func open(b *testbed.Bed, cfg config.Config) error {
	proxy, err := dualwrite.Open(b.Ctx, cfg)
	if err != nil {
		return err
	}
	return proxy.Close(b.Ctx)
}

func translator(b *testbed.Bed) config.Config {
	cfg := b.As("translator")
	cfg.Finished = true
	return cfg
}
