package datadog_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/backfill"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/metrics"
	"github.com/btmigrate/btmigrate/metrics/datadog"
	"github.com/btmigrate/btmigrate/rollout"
	"github.com/btmigrate/btmigrate/tenants"
)

// agent keeps the DogStatsD lines that reach a loopback socket.
type agent struct {
	addr  string
	mu    sync.Mutex
	lines []string
}

func startAgent(t *testing.T) *agent {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	a := &agent{addr: conn.LocalAddr().String()}
	var reader sync.WaitGroup
	reader.Go(func() {
		for packet := make([]byte, 1<<16); ; {
			n, _, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			a.mu.Lock()
			a.lines = append(a.lines, strings.Split(string(packet[:n]), "\n")...)
			a.mu.Unlock()
		}
	})
	t.Cleanup(func() { _ = conn.Close(); reader.Wait() })
	return a
}

// wanted is a line that begins with prefix, holds part and has the tags, each as "key:" or "key:value".
type wanted struct {
	prefix, part string
	tags         []string
}

func (a *agent) has(w wanted) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.lines, func(line string) bool {
		_, tags, _ := strings.Cut(line, "|#")
		fits := strings.HasPrefix(line, w.prefix) && strings.Contains(line, w.part)
		return fits && !slices.ContainsFunc(w.tags, func(tag string) bool {
			return !strings.Contains(","+tags, ","+tag)
		})
	})
}

// deployed returns what the dashboard's and the monitors' queries filter and group by.
func deployed(t *testing.T) (all []wanted) {
	monitors, _ := filepath.Glob("../../deploy/datadog/monitors/*.json")
	query := regexp.MustCompile(`:(btmigrate\.[a-z_.]+)\{([^}]*)\}(?: by \{([^}]*)\})?`)
	for _, path := range append(monitors, "../../deploy/datadog/dashboard.json") {
		data, err := os.ReadFile(path)
		queries := query.FindAllStringSubmatch(string(data), -1)
		if err != nil || len(queries) == 0 {
			t.Fatalf("no queries in %s: %v", path, err)
		}
		for _, q := range queries {
			w := wanted{prefix: q[1] + ":"}
			for tag := range strings.SplitSeq(q[2]+","+q[3], ",") {
				key, value, _ := strings.Cut(strings.TrimPrefix(tag, "$"), ":")
				if key != "" && key != "*" && key != "host" { // the Agent adds the host
					w.tags = append(w.tags, key+":"+value)
				}
			}
			all = append(all, w)
		}
	}
	return all
}

// witness tells a test which metrics have been reported, sooner than the sink sends them.
type witness struct {
	metrics.Sink
	seen sync.Map
}

func (w *witness) Count(name string, n int64, tags ...metrics.Tag) {
	w.Sink.Count(name, n, tags...)
	w.seen.Store(name, true)
}

func (w *witness) Gauge(name string, value float64, tags ...metrics.Tag) {
	w.Sink.Gauge(name, value, tags...)
	w.seen.Store(name, true)
}

func repeatUntil(done func() bool, act func()) bool {
	for limit := time.Now().Add(30 * time.Second); !done() && time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
		act()
	}
	return done()
}

func TestAMigrationSendsWhatTheDashboardAndMonitorsQuery(t *testing.T) {
	t.Setenv("DD_ENV", "production")
	agent := startAgent(t)
	sink, err := datadog.New(datadog.Options{Addr: agent.addr})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sink.Close() })
	w := &witness{Sink: sink}
	migrateWithTrouble(t,
		w, testbed.Listen(t, testbed.Options{Layout: testbed.Reordered, Configure: func(cfg *config.Config) {
			cfg.Metrics, cfg.Exclude.Families, cfg.Shadow.Sample = w, []string{"e"}, 1
			cfg.Timing.Lease, cfg.Timing.WriteTimeout = 2*time.Second, 500*time.Millisecond
		}}))
	if err := sink.Close(); err != nil {
		t.Fatal(err)
	}

	missing := deployed(t)
	for stage, verb := range map[string]string{"replicate": "moved", "switch-read": "moved", "verify": "rolled back"} {
		title := fmt.Sprintf("btmigrate users: acme %s to %s", verb, stage)
		missing = append(missing, wanted{
			prefix: fmt.Sprintf("_e{%d,", len(title)), part: "}:" + title + "|",
			tags: []string{"migration:users", "tenant:acme", "stage:" + stage},
		})
	}
	if !repeatUntil(func() bool { return len(missing) == 0 }, func() { missing = slices.DeleteFunc(missing, agent.has) }) {
		t.Errorf("never arrived: %q", missing)
	}
	if all := strings.Join(agent.snapshot(), "\n"); strings.Contains(all, "acme#") || strings.Contains(all, "secret") {
		t.Errorf("a row key or a value was sent:\n%s", all)
	}
}

func (a *agent) snapshot() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.lines)
}

// migrateWithTrouble takes a tenant to switch-read and back, and provokes on the way each thing that
// a healthy migration never reports.
func migrateWithTrouble(t *testing.T, w *witness, bed *testbed.Bed) {
	app, keys := bed.App("web"), bed.Fill(2, 1, "acme")
	provoke := func(metric string, fault emulator.Fault, act func()) {
		t.Helper()
		defer bed.Server.Inject(fault)()
		w.seen.Delete(metric)
		if !repeatUntil(func() bool { _, seen := w.seen.Load(metric); return seen }, act) {
			t.Fatalf("%s was never reported", metric)
		}
	}
	read, write := func() { bed.Get(app, keys[0]) }, func() { bed.Set(app, keys[0], "secret") }
	target, refusal := emulator.Match{Table: testbed.Target, Caller: "web"}, status.Error(codes.InvalidArgument, "refused")

	bed.Advance(tenants.Replicate, "acme")
	provoke(metrics.SyncDropped, emulator.Fault{Match: target, Err: refusal}, write)
	provoke(metrics.JobFailed, emulator.Fault{
		Match: emulator.Match{Table: testbed.Target}, EntryErr: func(int, []byte) error { return refusal },
	}, func() {
		if _, err := backfill.Run(bed.Ctx, bed.Config,
			backfill.Options{Tenants: []string{"acme"}}); !errors.Is(err, jobs.ErrFailedKeys) {
			t.Fatalf("backfill: %v", err)
		}
	})
	bed.Migrate(tenants.SwitchRead, "acme")

	provoke(metrics.DirtyReads, emulator.Fault{
		Match: emulator.Match{Table: testbed.Source, Method: "ReadRows"}, Latency: 100 * time.Millisecond,
	}, func() { write(); read() })
	bed.Set(bed.Table(testbed.Source), keys[1], "secret, behind the proxy")
	provoke(metrics.ShadowMismatched, emulator.Fault{}, func() { bed.Get(app, keys[1]) })
	provoke(metrics.ExcludedUse, emulator.Fault{}, func() {
		_, err := app.ReadRow(bed.Ctx, keys[0], bigtable.RowFilter(bigtable.FamilyFilter("e")))
		bed.Must(err)
	})
	provoke(metrics.Errors, emulator.Fault{Match: target, Err: status.Error(codes.Unavailable, "down")}, read)
	guarding, stopGuard := context.WithCancel(bed.Ctx)
	var guard sync.WaitGroup
	guard.Go(func() { _ = rollout.Guard(guarding, bed.Config, rollout.GuardOptions{}) })
	defer guard.Wait()
	defer stopGuard()
	provoke(metrics.GuardRollbacks, emulator.Fault{}, func() { bed.Get(app, keys[1]) })

	provoke(metrics.Unservable, emulator.Fault{}, func() { bed.Dump(app, bigtable.PrefixRange("acme#")) })
	provoke(metrics.ShadowErrors, emulator.Fault{Match: target, Err: refusal}, read)
	provoke(metrics.JournalWrites, emulator.Fault{Match: target, Err: status.Error(codes.Unavailable, "down")}, write)
	provoke(metrics.JournalDepth, emulator.Fault{}, func() {})
}
