package command

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// BenchmarkManyTenants starts cold each time, over loopback, with 100,000 tenants that were taken to
// switch-read in ten waves and each have shadow reads on record.
func BenchmarkManyTenants(b *testing.B) {
	bed := testbed.Listen(b, testbed.Options{Configure: func(cfg *config.Config) { cfg.Timing = config.Default().Timing }})
	names := numberedTenants(100_000)
	for ; len(names) > 0; names = names[10_000:] {
		takeWaveToSwitchRead(bed, names[:10_000])
	}
	b.Run("proxy-start", func(b *testing.B) {
		for b.Loop() {
			proxy, err := dualwrite.Open(bed.Ctx, bed.Config)
			bed.Must(err)
			b.StopTimer()
			bed.Must(proxy.Close(bed.Ctx))
			b.StartTimer()
		}
	})
	file := filepath.Join(b.TempDir(), "migration.yaml") // a stand-in for the bed's Config
	const yaml = "{name: m, key: '{k}', source: {project: p, instance: i, table: a}, " +
		"target: {project: p, instance: i, table: b}}"
	bed.Must(os.WriteFile(file, []byte(yaml), 0o600))
	env := Env{Stdout: io.Discard, Stderr: os.Stderr, Configure: func(cfg *config.Config) { *cfg = bed.Config }}
	for _, c := range [][]string{{"status"}, {"status-json", "--json"}, {"status-one", "t000001"}} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				if code := Run(bed.Ctx, append([]string{"status", "-f", file}, c[1:]...), env); code != exitDone {
					b.Fatalf("exit code %d", code)
				}
			}
		})
	}
}

// takeWaveToSwitchRead leaves in the control table what the drivers, jobs and a proxy would.
func takeWaveToSwitchRead(bed *testbed.Bed, wave []string) {
	prove := func(kind log.Kind) {
		under := bed.Append(log.Entry{Kind: log.KindJob, Tenants: wave}).Seq
		bed.Append(log.Entry{Kind: kind, Tenants: wave, Under: under})
	}
	bed.Force(tenants.RungReplicate, wave...)
	prove(log.KindBackfilled)
	bed.Force(tenants.RungVerify, wave...)
	prove(log.KindProven)
	bed.Force(tenants.RungSwitchRead, wave...)
	state, recorder := bed.State(), evidence.NewRecorder(bed.Control(), "proxy-of-"+wave[0])
	for _, name := range wave {
		recorder.For(state, name).Record(func(t *evidence.Tally) {
			for read := range 20 {
				t.Matched++
				t.Source.Observe(4*time.Millisecond + time.Duration(read)*200*time.Microsecond)
				t.Target.Observe(3*time.Millisecond + time.Duration(read)*200*time.Microsecond)
			}
		})
	}
	recorder.End()
	bed.Must(recorder.Flush(bed.Ctx, &control.View{State: state}))
}
