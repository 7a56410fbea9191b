package dualwrite_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestOpenRefusesAConfigurationThatDisagreesWithTheLog(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		for cause, change := range map[string]func(*config.Config){
			"name":         func(c *config.Config) { c.Name = "accounts" },
			"layout":       func(c *config.Config) { c.Layout = testbed.Copy },
			"target":       func(c *config.Config) { c.Target.Table = "users_v3" },
			"exclude":      func(c *config.Config) { c.Exclude.Families = []string{"e"} },
			"not finished": func(c *config.Config) { c.Finished = true },
		} {
			cfg := b.As("pod")
			change(&cfg)
			if _, err := dualwrite.Open(b.Ctx, cfg); !errors.Is(err, config.ErrInvalid) ||
				!strings.Contains(err.Error(), cause) {
				t.Errorf("another %s: got %v", cause, err)
			}
		}
		cfg := b.As("pod")
		cfg.Name, cfg.Control = "accounts", config.Table{}
		if _, err := dualwrite.Open(b.Ctx, cfg); !errors.Is(err, control.ErrNoLog) {
			t.Errorf("a migration that does not exist: got %v", err)
		}
		if members, err := b.Driver().Members(b.Ctx); err != nil || len(members) != 0 {
			t.Errorf("refused proxies left members behind: %v %v", members, err)
		}
	})
}

func TestCloseDrainsSyncsAndDeregisters(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Advance(tenants.Replicate, "acme")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Target}, Latency: 100 * time.Millisecond})
		for i := range 1000 {
			b.Set(app, fmt.Sprintf("acme#u%d#p1", i%500), fmt.Sprint(i))
		}
		b.Must(app.Proxy.Close(b.Ctx))
		stats := b.Server.Stats(testbed.Target)
		if syncs, reads := stats.Calls["CheckAndMutateRow"], stats.Calls["ReadRows"]; syncs > 800 || reads > 100 {
			t.Errorf("1,000 writes to 500 rows took %d syncs and %d reads of the target", syncs, reads)
		}
		if got := b.Dump(b.Table(testbed.Target), bigtable.PrefixRange("acme#")); len(got) != 500 ||
			b.Get(b.Table(testbed.Target), "acme#u0#p1") != "500" {
			t.Errorf("after Close the target has %d rows", len(got))
		}
		if members, err := b.Driver().Members(b.Ctx); err != nil || len(members) != 0 {
			t.Errorf("after Close the members are %v (%v)", members, err)
		}
		if err := app.Apply(b.Ctx, key, testbed.SetValue("v")); status.Code(err) != codes.FailedPrecondition {
			t.Errorf("a write after Close gave %v", err)
		}
	})
}

func TestCloseLeaksNoGoroutine(t *testing.T) {
	b := testbed.Listen(t, testbed.Options{Layout: testbed.Pack})
	b.Fill(10, 2, "acme")
	b.Force(tenants.RungReplicate, "acme") // the test's own connections are made first
	before := goleak.IgnoreCurrent()
	app := b.AppWith(b.Config)
	b.Force(tenants.RungSwitchRead, "acme")
	b.Set(app, key, "v")
	b.Must(app.ReadRows(b.Ctx, bigtable.InfiniteRange(""), func(bigtable.Row) bool { return false }))
	b.Must(app.Proxy.Close(b.Ctx))
	if err := goleak.Find(before); err != nil {
		t.Error(err)
	}
}

func TestACancelledWriteStillGetsADefiniteOutcome(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		app := b.App("app")
		b.Migrate(tenants.SwitchRead, "acme")
		b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: testbed.Source}, Latency: 20 * time.Millisecond})
		ctx, cancel := context.WithCancel(b.Ctx)
		time.AfterFunc(10*time.Millisecond, cancel)
		_ = app.Apply(ctx, key, testbed.SetValue("v")) // the caller no longer cares
		time.Sleep(time.Second)
		if n := intents(b); n != 0 || b.Get(b.Table(testbed.Target), key) != "v" {
			t.Errorf("a second later the row has %d intents", n)
		}
	})
}

func TestOtherTablesPassThroughAndUnroutableCallsAreRefused(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.CreateTable("events", map[string]bigtable.Family{"d": {}})
		app := b.App("app")
		b.Migrate(tenants.StopWrite, "acme")
		b.Set(app.Client.Open("events"), key, "v")
		if b.Get(b.Table("events"), key) != "v" || b.Get(app.Client.Open("events"), key) != "v" {
			t.Error("another table did not pass through")
		}

		_, viaView := app.Client.OpenAuthorizedView(testbed.Source, "view").ReadRow(b.Ctx, key)
		_, viaSQL := app.Client.PrepareStatement(b.Ctx, "SELECT * FROM `USERS_V1` WHERE _key = 'x'", nil)
		byNumber, err := app.Proxy.ClientFor(b.Ctx, "123456789", "demo", "")
		b.Must(err)
		for name, err := range map[string]error{"a view": viaView, "SQL": viaSQL, "a project number": byNumber.Open(
			testbed.Source).Apply(b.Ctx, key, testbed.SetValue("v"))} {
			if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), `"users"`) {
				t.Errorf("%s gave %v, want a refusal that names the migration", name, err)
			}
		}
		if _, err := app.Client.PrepareStatement(b.Ctx, "SELECT * FROM users_v1_archive",
			nil); status.Code(err) != codes.Unimplemented {
			t.Errorf("SQL on another table gave %v, want the emulator's own answer", err)
		}
	})
}

func TestOneProxyServesSeveralMigrations(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack}, func(t *testing.T, b *testbed.Bed) {
		b.CreateTable("events", map[string]bigtable.Family{"d": {}})
		events := b.As("app")
		events.Name, events.Control, events.Key, events.Layout = "events", config.Table{}, "{row}", config.Layout{}
		events.Source.Table, events.Target.Table = "events", "events_v2"
		_, err := cutover.Init(b.Ctx, events)
		b.Must(err)
		if _, err := dualwrite.Open(b.Ctx, events, events); !errors.Is(err, config.ErrInvalid) {
			t.Errorf("the same migration twice gave %v", err)
		}
		proxy, err := dualwrite.Open(b.Ctx, b.As("app"), events)
		b.Must(err)
		defer proxy.Close(b.Ctx)
		client, err := proxy.Client(b.Ctx)
		b.Must(err)

		b.Migrate(tenants.StopWrite, "acme")
		driver, err := cutover.Open(b.Ctx, events)
		b.Must(err)
		defer driver.Close()
		_, err = driver.Advance(b.Ctx, cutover.Move{Tenants: []string{"*"}, To: tenants.Replicate})
		b.Must(err)
		b.Set(client.Open(testbed.Source), key, "user")
		b.Set(client.Open("events"), key, "event")
		time.Sleep(time.Second)
		got := [...]string{b.Get(client.Open(testbed.Source), key), b.Get(b.Table(testbed.Source),
			key), b.Get(b.Table("events"), key), b.Get(b.Table("events_v2"), key)}
		if got != [...]string{"user", "", "event", "event"} {
			t.Errorf("the rows ended up as %q", got)
		}
	})
}
