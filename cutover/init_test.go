package cutover_test

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

func policies(b *testbed.Bed, table string) map[string]string {
	info, err := b.Admin.TableInfo(b.Ctx, table)
	b.Must(err)
	out := map[string]string{}
	for _, f := range info.FamilyInfos {
		out[f.Name] = f.GCPolicy
	}
	return out
}

func TestInitCarriesTheSchemaOverAndIsSafeToRepeat(t *testing.T) {
	opts := testbed.Options{
		NoInit: true, Layout: testbed.Salted, Configure: func(c *config.Config) { c.Exclude.Families = []string{"dead"} },
		Families: map[string]bigtable.Family{
			"d": {GCPolicy: bigtable.UnionPolicy(bigtable.MaxVersionsPolicy(3), bigtable.MaxAgePolicy(time.Hour))}, "dead": {},
		},
	}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		b.Fill(1000, 4, "acme")
		planned, err := cutover.InitWith(b.Ctx, b.Config, cutover.InitOptions{DryRun: true})
		b.Must(err)
		if tables, _ := b.Admin.Tables(b.Ctx); len(tables) != 1 {
			t.Fatalf("a dry run left the tables %v", tables)
		}
		done, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)
		again, err := cutover.Init(b.Ctx, b.Config)
		b.Must(err)
		if !slices.Equal(planned, done) || len(done) != 6 || len(again) != 0 {
			t.Errorf("planned %q, did %q, and then %q", planned, done, again)
		}
		want := map[string]string{"d": policies(b, testbed.Source)["d"], "_btm": policies(b, testbed.Source)["dead"]}
		if got := policies(b, testbed.Target); !reflect.DeepEqual(got, want) {
			t.Errorf("the target has the families %v, want %v", got, want)
		}
		if splits, _ := b.Table(testbed.Target).SampleRowKeys(b.Ctx); len(splits) < 3 || splits[0][1] != '#' {
			t.Errorf("the target is split at %q", splits)
		}
	})
}

func TestInitTakesOnAFamilyAddedMidway(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				app := b.App("app")
				b.Migrate(tenants.SwitchRead, "acme")
				b.Must(b.Admin.CreateColumnFamily(b.Ctx, testbed.Source, "new"))
				mut := bigtable.NewMutation()
				mut.Set("new", "c", 1000, []byte("v"))
				b.Must(app.Apply(b.Ctx, "acme#u#p", mut))
				want := b.Dump(b.Table(testbed.Source), bigtable.InfiniteRange(""))
				time.Sleep(time.Minute)
				if got := b.Dump(app, bigtable.InfiniteRange("")); !slices.Equal(got, want) {
					t.Fatalf("before init the row reads %q", got)
				}
				_, err := cutover.Init(b.Ctx, b.Config)
				b.Must(err)
				b.Migrate(tenants.StopWrite, "acme")
				b.Must(app.Apply(b.Ctx, "acme#u#p", mut))
				if got := b.Dump(app, bigtable.InfiniteRange("")); !slices.Equal(got, want) {
					t.Errorf("at stop-write the row reads %q", got)
				}
			})
		})
	}
}

func TestInitWillNotPairTablesThatDoNotBelongTogether(t *testing.T) {
	for cause, damage := range map[string]func(*testbed.Bed){
		"whose control table is": func(b *testbed.Bed) { b.Config.Control.Table = "users_contorl" },
		"deleted or replaced":    func(b *testbed.Bed) { b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Target)) },
		"journal table is gone":  func(b *testbed.Bed) { b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Journal)) },
		"already holds rows": func(b *testbed.Bed) {
			b.CreateTable("orders", map[string]bigtable.Family{"d": {}})
			b.Set(b.Table("orders"), "row", "v")
			b.Config.Name, b.Config.Control, b.Config.Target.Table = "other", config.Table{}, "orders"
		},
	} {
		testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
			b.Migrate(tenants.Verify, "acme")
			damage(b)
			before, _ := b.Admin.Tables(b.Ctx)
			_, err := cutover.Init(b.Ctx, b.Config)
			refusedBy(t, err, "pairing", "")
			if after, _ := b.Admin.Tables(b.Ctx); !strings.Contains(err.Error(), cause) || len(after) != len(before) {
				t.Errorf("got %v and the tables %v, want an error that says %q", err, after, cause)
			}
		})
	}
}

func TestInitNamesWhatTheLayoutCannotCarry(t *testing.T) {
	sum := bigtable.Family{
		ValueType: bigtable.AggregateType{Input: bigtable.Int64Type{}, Aggregator: bigtable.SumAggregator{}},
	}
	for cause, opts := range map[string]testbed.Options{
		"aggregate":      {Layout: testbed.Pack, Families: map[string]bigtable.Family{"sum": sum}},
		"reserved":       {Families: map[string]bigtable.Family{"_btm": {}}},
		"does not have":  {Configure: func(c *config.Config) { c.Exclude.Columns = []string{"typo:c"} }},
		"does not exist": {Configure: func(c *config.Config) { c.Source.Table = "typo" }},
	} {
		opts.NoInit = true
		testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
			_, err := cutover.Init(b.Ctx, b.Config)
			if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want an error that says %q", err, cause)
			}
			if c := finding(b, b.Config, "tables"); c.Status != status.CheckFailed || !strings.Contains(c.Detail, cause) {
				t.Errorf("doctor found %+v", c)
			}
		})
	}
}

func finding(b *testbed.Bed, cfg config.Config, name string) status.Check {
	checks, err := cutover.Doctor(b.Ctx, cfg)
	b.Must(err)
	return checks[slices.IndexFunc(checks, func(c status.Check) bool { return c.Name == name })]
}

func TestDoctorChecksSampledRowsAndClocks(t *testing.T) {
	opts := testbed.Options{Layout: config.Layout{Key: "{tenant}#{period}#{user}"}}
	testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
		for _, step := range []struct {
			key, detail string
			status      status.Outcome
		}{
			{"acme:u:p", "none of 1 sampled keys", status.CheckFailed},
			{"acme#u#p", "1 of 2 sampled keys", status.CheckWarning},
			{"acme#u#p#q", "cannot carry", status.CheckFailed},
		} {
			b.Set(b.Table(testbed.Source), step.key, "v")
			if c := finding(b, b.Config, "rows"); c.Status != step.status || !strings.Contains(c.Detail, step.detail) {
				t.Errorf("with %q doctor found %+v", step.key, c)
			}
		}
		skewed := b.Config
		skewed.Now = func() time.Time { return time.Now().Add(-time.Minute) }
		good, bad := finding(b, b.Config, "clocks"), finding(b, skewed, "clocks")
		if good.Status != status.CheckOK || bad.Status != status.CheckFailed {
			t.Errorf("doctor found %+v and %+v", good, bad)
		}
	})
}
