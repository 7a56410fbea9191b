package selftest

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/bigtable/bttest"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
)

// It runs with the timings that a real instance gets, so the virtual time that passes is the
// protocol's waiting and the round trips.
func TestEveryCheckPassesOnOurEmulator(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		var touched sync.Map
		in.server.Intercept(func(call emulator.Call) emulator.Fault {
			touched.Store(call.Table, true)
			return emulator.Fault{Latency: 5 * time.Millisecond}
		})
		test := onTwoClusters(in)
		test.timing = config.Default().Timing
		var told []Check
		test.opts.OnResult = func(res Result) { told = append(told, res.Check) }

		report, err := test.Run(t.Context())
		expectOK(t, report)
		must(t, err)
		if !slices.Equal(told, Checks()) || len(report.Results) != len(told) {
			t.Errorf("%d results, of the checks %v", len(report.Results), told)
		}
		for _, res := range report.Results {
			checkFigures(t, res)
		}
		t.Logf("%v of virtual time", report.Elapsed)
		if report.Elapsed > 5*time.Minute {
			t.Errorf("the waits and round trips add up to %v", report.Elapsed)
		}
		for table := range touched.Range {
			if table != "" && table != test.SharedTable() && !slices.Contains(test.Tables(), table.(string)) {
				t.Errorf("the test used the table %q, which it had not announced", table)
			}
		}
		time.Sleep(time.Minute) // for the claims' removal to reach both clusters
		in.expectTables()
	})
}

// onTwoClusters returns a test that passes only if every call goes through the profiles that it is given.
func onTwoClusters(in *instance) *Test {
	clusters := in.server.Instance("p", "i")
	must(in.t, clusters.AddCluster("near"))
	must(in.t, clusters.SetProfile(emulator.Profile{ID: "default"}))
	must(in.t, clusters.SetProfile(emulator.Profile{ID: "serving", Cluster: "near", Transactions: true}))
	must(in.t, clusters.SetProfile(emulator.Profile{ID: "jobs", Cluster: "near", Transactions: true}))
	clusters.SetLag(2 * time.Second)
	opts := in.options()
	opts.AppProfile = "serving"
	opts.BatchAppProfile = "jobs"
	test, err := New(opts)
	must(in.t, err)
	return test
}

func checkFigures(t *testing.T, res Result) {
	t.Helper()
	if (res.Kind == Migration || res.Kind == Conformance) && res.Requests < 500 {
		t.Errorf("%s checked only %d requests", res.Name, res.Requests)
	}
	if res.Kind == Measurement && len(res.Timings) != 2 {
		t.Errorf("%s has the timings %v", res.Name, res.Timings)
	}
	for _, timing := range res.Timings {
		if timing.Median != 6*time.Millisecond {
			t.Errorf("%s measured %+v of requests that were each delayed by 6ms", res.Name, timing)
		}
	}
}

// bttestDepartures are the assumptions that Google's emulator breaks, with what the probe says.
var bttestDepartures = map[string]string{
	"one-cluster":    "names no cluster",
	"all-or-nothing": "after a write whose last mutation was refused",
	"definite-codes": "leaves its outcome open",
	"aggregate-copy": "the max of 7 and 5 is 5", // the sum is copied before that
	"large-cells":    "larger than max",
	"split-points":   "is not split",
	"family-order":   "of one cell kept",
}

// bttestRace is the probe that is not run on Google's emulator. Its reads share memory with its
// writes, so it fails this one only sometimes, and always trips the race detector.
const bttestRace = "whole-row-reads"

func TestProbesOnGooglesEmulator(t *testing.T) {
	server, err := bttest.NewServer("127.0.0.1:0")
	must(t, err)
	defer server.Close()
	opts := Options{Project: "p", Instance: "i", Endpoint: server.Addr}
	for _, check := range Checks() {
		if check.Kind == Assumption && check.Name != bttestRace {
			opts.Only = append(opts.Only, check.Name)
		}
	}
	test, err := New(opts)
	must(t, err)
	report, err := test.Run(t.Context())
	if !errors.Is(err, ErrFailed) || len(report.Results) != len(opts.Only) || len(report.Leftovers) > 0 {
		t.Errorf("%d results and the leftovers %q: %v", len(report.Results), report.Leftovers, err)
	}
	for _, res := range report.Results {
		known, departs := bttestDepartures[res.Name]
		if departs == (res.Status == OK) || !strings.Contains(res.Detail, known) {
			t.Errorf("%s: %s: %s\nwant the departure %q", res.Name, res.Status, res.Detail, known)
		}
	}
}

func TestTheManualListsEveryCheck(t *testing.T) {
	manual, err := os.ReadFile("../docs/selftest.md")
	must(t, err)
	for _, check := range Checks() {
		if !strings.Contains(string(manual), "`"+check.Name+"`") {
			t.Errorf("the manual lacks %s", check.Name)
		}
	}
}

func TestEveryCheckOnARealInstance(t *testing.T) {
	opts := Options{
		Project:         os.Getenv("BTMIGRATE_TEST_PROJECT"),
		Instance:        os.Getenv("BTMIGRATE_TEST_INSTANCE"),
		AppProfile:      os.Getenv("BTMIGRATE_TEST_APP_PROFILE"),
		BatchAppProfile: os.Getenv("BTMIGRATE_TEST_BATCH_APP_PROFILE"),
		OnResult:        func(res Result) { t.Logf("%s: %s %s %v", res.Name, res.Status, res.Detail, res.Timings) },
	}
	if opts.Project == "" || opts.Instance == "" {
		t.Skip("BTMIGRATE_TEST_PROJECT and BTMIGRATE_TEST_INSTANCE name no instance to create tables in")
	}
	test, err := New(opts)
	must(t, err)
	t.Logf("the test's ID is %s", test.ID())
	_, err = test.Run(t.Context())
	must(t, err)
}
