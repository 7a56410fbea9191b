package datadog

import (
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"

	"github.com/btmigrate/btmigrate/metrics"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func clearEnv(t *testing.T) {
	for _, name := range []string{
		"DOGSTATSD_URL", "AGENT_HOST", "ENV", "SERVICE", "VERSION", "ENTITY_ID", "CARDINALITY", "EXTERNAL_ENV",
	} {
		t.Setenv("DD_"+name, "")
	}
	t.Setenv("DD_ORIGIN_DETECTION_ENABLED", "false")
}

// capture returns, sorted, the lines that a Sink sends to a UDP socket until it is closed.
func capture(t *testing.T, o Options, use func(*Sink)) []string {
	t.Helper()
	agent, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer agent.Close()
	clearEnv(t)
	t.Setenv("DD_DOGSTATSD_URL", "udp://"+agent.LocalAddr().String())
	t.Setenv("DD_ENV", "test")
	s, err := New(o)
	if err != nil || !Configured() {
		t.Fatalf("New: %v; Configured: %t", err, Configured())
	}
	use(s)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := agent.WriteTo([]byte("end"), agent.LocalAddr()); err != nil {
		t.Fatal(err)
	}
	_ = agent.SetReadDeadline(time.Now().Add(time.Minute))
	var lines []string
	for buf := make([]byte, 64<<10); ; {
		n, _, err := agent.ReadFrom(buf)
		if err != nil {
			t.Fatal(err)
		}
		if string(buf[:n]) == "end" {
			slices.Sort(lines)
			return slices.DeleteFunc(lines, func(l string) bool { return strings.HasPrefix(l, "datadog.") })
		}
		lines = append(lines, strings.Split(strings.TrimSuffix(string(buf[:n]), "\n"), "\n")...)
	}
}

func tenant(name string) metrics.Tag { return metrics.Tag{Key: metrics.TagTenant, Value: name} }

func TestPackets(t *testing.T) {
	migration := metrics.Tag{Key: metrics.TagMigration, Value: "Users|v2"}
	got := capture(t, Options{MaxTenants: 1}, func(s *Sink) {
		for _, name := range []string{"acme", "globex", "initech", "acme"} {
			s.Count(metrics.ShadowCompared, 2, migration, tenant(name))
		}
		s.Gauge(metrics.SyncLag, 0.25, metrics.Tag{Key: metrics.TagSide})
		s.Gauge(metrics.SyncLag, math.NaN())
		s.Timing(metrics.ShadowLatency, 1500*time.Microsecond)
		s.Event("btmigrate\nmoved", "a|b\n@all\xff", tenant("globex"))
	})
	want := []string{
		"_e{15,15}:btmigrate moved|a¦b\\n＠all\ufffd|#env:test,tenant:globex",
		"btmigrate.shadow.compared:4|c|#env:test,migration:users_v2,tenant:acme",
		"btmigrate.shadow.compared:4|c|#env:test,migration:users_v2,tenant:other",
		"btmigrate.shadow.latency:1.5|d|#env:test",
		"btmigrate.sync.lag:0.25|g|#env:test",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

var storedTag = regexp.MustCompile(`^tenant:[a-z0-9./-]+(_[a-z0-9./-]+)*$`)

func TestTenantsStayApart(t *testing.T) {
	long := strings.Repeat("x", 4000)
	names := []string{"acme", "Acme", "a_b", "a__b", "a b", "a,b",
		"a|b", "a\nb", "a:", "a_", "a", "", "\xff", "\xfe", "é", "other",
		long + "1", long + "2", strings.TrimPrefix(tenantTag("Acme"), "tenant:")}
	lines := capture(t, Options{}, func(s *Sink) {
		for _, name := range names {
			s.Count("n", 1, tenant(name))
		}
	})
	if len(lines) != len(names) {
		t.Errorf("%d series for %d tenants: %q", len(lines), len(names), lines)
	}
	for _, line := range lines {
		if tag := strings.TrimPrefix(line, "n:1|c|#env:test,"); !storedTag.MatchString(tag) || len(tag) > 200 ||
			tag == otherTag {
			t.Errorf("bad line %q", line)
		}
	}
}

func TestLongEventFits(t *testing.T) {
	lines := capture(t, Options{}, func(s *Sink) {
		s.Event(strings.Repeat("é", 500), strings.Repeat("é\n", 5000), tenant("acme"))
	})
	if len(lines) != 1 {
		t.Fatalf("got %q", lines)
	}
	var titleLen, textLen int
	if _, err := fmt.Sscanf(lines[0], "_e{%d,%d}", &titleLen, &textLen); err != nil {
		t.Fatal(err)
	}
	fields := strings.Split(lines[0], "|")
	if titleLen > maxEventTitle || textLen < 500 || len(fields[1]) != textLen ||
		fields[2] != "#env:test,tenant:acme" || !utf8.ValidString(lines[0]) {
		t.Errorf("got %q", lines[0])
	}
}

func TestIdleTenantGivesUpItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPlaces(2)
		want := func(name, value string) {
			t.Helper()
			if got := p.tag(name); got != "tenant:"+value {
				t.Errorf("tag(%s) = %s, want tenant:%s", name, got, value)
			}
		}
		want("a", "a")
		want("b", "b")
		time.Sleep(tenantIdle / 2)
		want("a", "a")
		want("c", "other")
		time.Sleep(tenantIdle / 2)
		want("c", "c")
		want("b", "other")
		want("a", "a")
	})
}

func TestCloseUnderLoad(t *testing.T) {
	report := func(s *Sink, name string) {
		s.Count(name, 1, tenant("acme"))
		s.Gauge(name, 1)
		s.Timing(name, time.Second)
		s.Event(name, name)
	}
	lines := capture(t, Options{}, func(s *Sink) {
		report(s, "early")
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() { report(s, "racing") })
			wg.Go(func() { s.Close() })
		}
		wg.Wait()
		report(s, "late")
	})
	if all := strings.Join(lines, "\n"); strings.Count(all, "early:") != 3 || strings.Contains(all, "late") {
		t.Errorf("got %s", all)
	}
}

func TestBadOptions(t *testing.T) {
	clearEnv(t)
	if Configured() {
		t.Error("configured with no address")
	}
	for want, o := range map[string]Options{
		"DD_AGENT_HOST": {}, "negative": {MaxTenants: -1}, "Agent at": {Addr: "127.0.0.1:99999"},
	} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("New(%+v): %v", o, err)
		}
	}
}
