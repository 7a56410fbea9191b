package beamrun

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	df "google.golang.org/api/dataflow/v1b3"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs"
	"github.com/btmigrate/btmigrate/tenants"
)

// backfillThrough runs a backfill as one element, while a table fails for ten minutes.
func backfillThrough(t *testing.T, table string, code codes.Code) (res jobs.Result, err error) {
	testbed.Run(t, testbed.Options{}, func(_ *testing.T, b *testbed.Bed) {
		b.Fill(100, 1, "acme")
		b.Force(tenants.RungReplicate, "acme")
		slow := ofAcme(jobs.Backfill)
		slow.Rate.Rows = 5
		outage := make(chan struct{})
		go func() {
			defer close(outage)
			time.Sleep(5 * time.Second)
			defer b.Server.Inject(emulator.Fault{Match: emulator.Match{Table: table}, Err: status.Error(code, "no")})()
			time.Sleep(10 * time.Minute)
		}()
		res, err = launch(b.Ctx, b.Config, slow, inTurn(b.Control(), 1))
		<-outage
	})
	return res, err
}

func TestAnElementOutlastsAnOutage(t *testing.T) {
	for _, table := range []string{testbed.Target, testbed.Control, ""} {
		if res, err := backfillThrough(t, table, codes.Unavailable); err != nil || len(res.Complete) != 1 {
			t.Errorf("without %q: %+v, %v", table, res, err)
		}
	}
	if _, err := backfillThrough(t, testbed.Target, codes.PermissionDenied); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a refusal gave %v", err)
	}
}

func TestAPipelineIsStoppedOnceItsJobHasEnded(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(10, 1, "acme")
		b.Force(tenants.RungReplicate, "acme")
		endless := func(ctx context.Context, o order) error {
			b.Must(inTurn(b.Control(), 1)(ctx, o))
			<-ctx.Done()
			return ctx.Err()
		}
		if res, err := launch(b.Ctx, b.Config, ofAcme(jobs.Backfill), endless); err != nil || res.Copied != 10 {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

func TestALateElementLeavesTheResultToOneThatRan(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(10, 1, "acme")
		b.Force(tenants.RungReplicate, "acme")
		c := b.Control()
		slowToReport := func(ctx context.Context, o order) error {
			_, rec, err := readTicket(ctx, c, o.Ticket)
			b.Must(err)
			end := endingOf(b.Backfill("acme"), nil)
			time.AfterFunc(5*time.Second, func() { _ = writeTicket(ctx, c, rec, end) }) // the result shows if it failed
			return inTurn(c, 1)(ctx, o)
		}
		if res, err := launch(b.Ctx, b.Config, ofAcme(jobs.Backfill), slowToReport); err != nil || res.Copied != 10 {
			t.Errorf("got %+v, %v", res, err)
		}
	})
}

// dataflowStandIn answers for one job, without a socket.
type dataflowStandIn struct {
	state     string
	refusals  int
	cancelled int
}

func (d *dataflowStandIn) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	var change df.Job
	switch {
	case r.URL.Path != "/v1b3/projects/p/locations/r/jobs/j":
		reply.WriteHeader(http.StatusNotFound)
	case r.Method != http.MethodPut:
	case d.refusals > 0:
		d.refusals--
		reply.WriteHeader(http.StatusServiceUnavailable)
	case json.NewDecoder(r.Body).Decode(&change) == nil && change.RequestedState == "JOB_STATE_CANCELLED":
		d.cancelled++
	}
	err := json.NewEncoder(reply).Encode(df.Job{CurrentState: d.state})
	return reply.Result(), err
}

func TestOnlyALivePipelineIsCancelled(t *testing.T) {
	cfg := cloudConfig(t)
	for state, want := range map[string]int{"JOB_STATE_RUNNING": 1, "JOB_STATE_DONE": 0, "JOB_STATE_FAILED": 0} {
		standIn := &dataflowStandIn{state: state, refusals: 1}
		service, err := df.NewService(t.Context(), option.WithHTTPClient(&http.Client{Transport: standIn}),
			option.WithEndpoint("http://127.0.0.1/"))
		must(t, err)
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			err := pipeline{service.Projects.Locations.Jobs, "p", "r", "j"}.follow(ctx, cfg)
			if standIn.cancelled != want || (err == nil) != (state == "JOB_STATE_DONE") {
				t.Errorf("at %s: cancelled %d times, and %v", state, standIn.cancelled, err)
			}
		})
	}
}
