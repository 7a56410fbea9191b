package overview_test

import (
	"fmt"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestInspectFollowsARowToItsHome(t *testing.T) {
	for name, layout := range testbed.Ordered {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{
				Layout: layout,
				//nolint:staticcheck // the bed takes the classic admin types
				Families:  map[string]bigtable.Family{"d": {}, "e": {}, "old": {GCPolicy: bigtable.MaxAgePolicy(time.Hour)}},
				Configure: func(cfg *config.Config) { cfg.Exclude.Families = []string{"e"} },
			}, inspectAtEachStage)
		})
	}
}

func inspectAtEachStage(t *testing.T, bed *testbed.Bed) {
	const key = "acme#u#1"
	expect := func(want string) {
		t.Helper()
		in, err := bed.Driver().Inspect(bed.Ctx, key)
		bed.Must(err)
		var states []string
		for _, c := range in.Cells {
			states = append(states, c.State)
		}
		got := fmt.Sprintf("%s %v intents=%d journal=%d home=%v",
			in.Verdict, states, len(in.Intents), len(in.Journal), in.AtHome)
		if got != want {
			t.Fatalf("got %s\nwant %s", got, want)
		}
	}
	app, source, mut := bed.App("web"), bed.Table(testbed.Source), testbed.SetValue("v1")
	mut.Set("e", "c", 1000, []byte("left out"))
	mut.Set("old", "c", 1000, []byte("awaits collection"))
	bed.Must(source.Apply(bed.Ctx, key, mut))
	expect("missing [missing excluded expired] intents=0 journal=0 home=false")
	bed.Migrate(tenants.Verify, "acme")
	expect("equal [equal excluded expired] intents=0 journal=0 home=false")

	heal := bed.Server.Inject(emulator.Fault{
		Match: emulator.Match{Caller: "web", Table: testbed.Target, Method: "CheckAndMutateRow"}, Hang: true,
	})
	bed.Set(app, key, "v2")
	expect("in-flight [different excluded expired] intents=1 journal=0 home=false")
	heal()
	time.Sleep(time.Minute)
	heal = bed.Server.Inject(emulator.Fault{Match: emulator.Match{Caller: "web", Table: testbed.Target}, Hang: true})
	bed.Set(app, key, "v3")
	expect("in-flight [different excluded expired] intents=0 journal=1 home=false")
	heal()
	time.Sleep(2 * time.Minute)

	bed.Set(source, key, "behind the proxy")
	expect("different [different excluded expired] intents=0 journal=0 home=false")
	bed.Migrate(tenants.StopWrite, "acme")
	bed.Migrate(tenants.StopWrite, tenants.Everyone)
	bed.Set(app, key, "v4")
	expect("at-home [different excluded expired] intents=0 journal=0 home=true")
	_, err := bed.Driver().Finish(bed.Ctx, cutover.FinishOptions{})
	bed.Must(err)
	expect("at-home [different excluded expired] intents=0 journal=0 home=true")
}
