package config_test

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // so that the tests need no zone files

	"github.com/btmigrate/btmigrate/config"
)

func literal() config.Config {
	return config.Config{
		Name:   "users",
		Source: config.Table{Project: "demo", Instance: "demo", Table: "users_v1"},
		Target: config.Table{Project: "demo", Instance: "demo", Table: "users_v2"},
		Key:    "{tenant}#{user}#{period}",
	}
}

func resolve(t *testing.T, c config.Config) config.Config {
	t.Helper()
	c, err := c.Resolved()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestDefaults(t *testing.T) {
	t.Setenv("DD_SERVICE", "api")
	t.Setenv("DD_VERSION", "1.2")
	want := literal()
	want.Control = config.Table{Project: "demo", Instance: "demo", Table: "users_control"}
	want.Layout = config.Layout{Kind: "copy", Key: want.Key}
	want.Timing = config.Timing{Poll: 500 * time.Millisecond, Lease: 30 *
		time.Second, WriteTimeout: 10 * time.Second, Grace: 20 * time.Second, MaxStale: time.Hour}
	want.Gates = config.Gates{Soak: 10 * time.Minute, FinalSoak: 24 * time.Hour, MinMatchRate: 1, MaxLatencyRatio: 2}
	want.Shadow.Sample = 0.01
	want.Monitoring.TenantSeries = 2000
	want.Guard = config.Guard{Window: 30 * time.Second, MaxErrorRate: 0.01, MaxLatencyRatio: 4, MinRequests: 20}
	for _, got := range []config.Config{resolve(t, literal()), parse(t, sample(t, "minimal"))} {
		if d := diff(want, got); d != "" {
			t.Error(d)
		}
		if got.Service != "api" || got.Version != "1.2" || got.Logger == nil || got.Metrics == nil ||
			got.Timing.Settle() != 30*time.Second {
			t.Errorf("got %+v", got)
		}
	}
}

func TestZeroIsMeantOnceDefaultsAreInPlace(t *testing.T) {
	c, base := config.Default(), literal()
	c.Name, c.Source, c.Target, c.Key = base.Name, base.Source, base.Target, base.Key
	c.Gates.Soak, c.Shadow.Sample, c.Gates.MaxLatencyRatio = 0, 0, 10
	c = resolve(t, resolve(t, c))
	if c.Gates.Soak != 0 || c.Shadow.Sample != 0 || c.Gates.FinalSoak != 24*time.Hour || c.Guard.MaxLatencyRatio != 20 {
		t.Errorf("got %+v, %+v, %+v", c.Gates, c.Shadow, c.Guard)
	}
}

func TestControlAndJournalFollowTheSource(t *testing.T) {
	for _, tc := range []struct {
		control          config.Table
		journal, profile string
	}{
		{config.Table{}, "projects/demo/instances/demo/tables/users_journal", "live"},
		{config.Table{Table: "moves", AppProfile: "own"}, "projects/demo/instances/demo/tables/moves_journal", "own"},
		{config.Table{Instance: "ops"}, "projects/demo/instances/ops/tables/users_journal", ""},
		{config.Table{Project: "ops"}, "projects/ops/instances/demo/tables/users_journal", ""},
	} {
		c := literal()
		c.Source.AppProfile, c.Source.Endpoint, c.Control = "live", "localhost:8086", tc.control
		got := resolve(t, c).Journal()
		if got.Name() != tc.journal || got.AppProfile != tc.profile ||
			got.Emulator() != "localhost:8086" || got != c.Journal() {
			t.Errorf("control %+v: journal %+v", tc.control, got)
		}
	}
}

func TestEmulator(t *testing.T) {
	t.Setenv("BIGTABLE_EMULATOR_HOST", "localhost:1")
	if own, shared := (config.Table{Endpoint: "localhost:2"}).Emulator(), (config.Table{}).Emulator(); own !=
		"localhost:2" || shared != "localhost:1" {
		t.Errorf("got %q and %q", own, shared)
	}
}

func TestResolvedRefuses(t *testing.T) {
	for want, change := range map[string]func(*config.Config){
		"name: is required":          func(c *config.Config) { c.Name = "" },
		"name: is too long":          func(c *config.Config) { c.Name = strings.Repeat("n", 43) },
		"target.project: is require": func(c *config.Config) { c.Target.Project = "" },
		"is also the source table":   func(c *config.Config) { c.Target = c.Source },
		"is also the journal table":  func(c *config.Config) { c.Source.Table = "users_journal" },
		"key: is required":           func(c *config.Config) { c.Key = "" },
		"may have a salt":            func(c *config.Config) { c.Key = "{hash(user)%4}#{user}" },
	} {
		c := literal()
		change(&c)
		if _, err := c.Resolved(); !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestHoursNext(t *testing.T) {
	office := config.Hours{Days: []string{"mon", "fri"}, From: "09:00", To: "17:00", Zone: "Europe/Paris"}
	night := config.Hours{Days: []string{"fri"}, From: "22:00", To: "02:00"}
	// 2024-03-29 is a Friday, and Paris puts its clocks forward on the Sunday after.
	for _, tc := range []struct {
		hours     config.Hours
		now, want string
	}{
		{config.Hours{}, "03-29 23:59", "03-29 23:59"},
		{office, "03-29 07:59", "03-29 08:00"},
		{office, "03-29 08:00", "03-29 08:00"},
		{office, "03-29 15:59", "03-29 15:59"},
		{office, "03-29 16:00", "04-01 07:00"},
		{night, "03-29 01:00", "03-29 22:00"},
		{night, "03-30 01:00", "03-30 01:00"},
		{night, "03-30 02:00", "04-05 22:00"},
		{config.Hours{From: "noon"}, "03-01 12:00", "03-08 12:00"},
	} {
		now, err := time.Parse("2006-01-02 15:04", "2024-"+tc.now)
		if got := tc.hours.Next(now).UTC().Format("01-02 15:04"); err != nil || got != tc.want {
			t.Errorf("%+v at %s: got %s (%v), want %s", tc.hours, tc.now, got, err, tc.want)
		}
	}
}
