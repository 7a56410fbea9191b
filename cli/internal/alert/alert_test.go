package alert

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	slackPath  = "/services/T000/B000/hookhookhook"
	routingKey = "routingroutingrouting"
)

// message holds the fields of both services' requests.
type message struct {
	Text   string
	Mrkdwn *bool
	Blocks []struct{ Text struct{ Type, Text string } }

	RoutingKey string `json:"routing_key"`
	Action     string `json:"event_action"`
	DedupKey   string `json:"dedup_key"`
	Payload    struct {
		Summary, Severity, Source string
		Details                   map[string]string `json:"custom_details"`
	}

	size int
}

type services struct {
	*Notifier
	mu  sync.Mutex
	got map[string][]message
}

// start serves both services. The reply hook, if any, learns how many requests its path has had.
func start(t *testing.T, reply func(w http.ResponseWriter, path string, n int)) *services {
	s := &services{got: map[string][]message{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m := message{size: len(body)}
		if err := json.Unmarshal(body, &m); err != nil {
			t.Errorf("%s: %v", r.URL, err)
		}
		s.mu.Lock()
		s.got[r.URL.Path] = append(s.got[r.URL.Path], m)
		n := len(s.got[r.URL.Path])
		s.mu.Unlock()
		if reply != nil {
			reply(w, r.URL.Path, n)
		}
	}))
	t.Cleanup(server.Close)
	env := map[string]string{
		envSlackWebhook: server.URL + slackPath + "\n", envPagerDutyKey: routingKey, envPagerDutyURL: server.URL,
	}
	var err error
	s.Notifier, err = FromEnv(func(name string) string { return env[name] })
	if err != nil {
		t.Fatal(err)
	}
	s.channels[0].(*slack).firstPause = time.Millisecond
	s.channels[1].(*pagerDuty).firstPause = time.Millisecond
	return s
}

func (s *services) want(t *testing.T, path string, n int) []message {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.got[path]) != n {
		t.Fatalf("%s had %d requests, want %d", path, len(s.got[path]), n)
	}
	return s.got[path]
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if strings.Contains(err.Error(), "hookhook") || strings.Contains(err.Error(), "routingrouting") {
			t.Errorf("a secret leaks: %v", err)
		}
	}
}

func TestSendAndResolve(t *testing.T) {
	s := start(t, nil)
	a := Alert{
		Key: "users/guard", Summary: "<!channel> & <http://x|y>\x1b\xff\nback", Severity: Critical,
		Details: map[string]string{"b": "<@U1>", "a": "1"},
	}
	err := errors.Join(s.Send(t.Context(), a), s.Resolve(t.Context(), a.Key), s.Resolve(t.Context(), a.Key))
	if err != nil {
		t.Fatal(err)
	}
	const escaped = "&lt;!channel&gt; &amp; &lt;http://x|y&gt;\ufffd\ufffd back"
	posts := s.want(t, slackPath, 2)
	got, want := fmt.Sprint(posts[0].Blocks), "[{{plain_text [critical] "+escaped+"}} {{plain_text a: 1\nb: &lt;@U1&gt;}}]"
	if got != want {
		t.Errorf("blocks = %s, want %s", got, want)
	}
	if m := posts[1]; m.Text != "[resolved] "+escaped || m.Mrkdwn == nil || *m.Mrkdwn {
		t.Errorf("resolved = %+v", m)
	}
	events := s.want(t, pagerDutyPath, 3)
	for i, action := range []string{"trigger", "resolve"} {
		if e := events[i]; e.Action != action || e.RoutingKey != routingKey || e.DedupKey != a.Key {
			t.Errorf("event %d = %+v", i, e)
		}
	}
	if p := events[0].Payload; p.Severity != "critical" || p.Source == "" || p.Details["b"] != "<@U1>" ||
		!strings.HasSuffix(p.Summary, "back") {
		t.Errorf("payload = %+v", p)
	}
}

func TestLimits(t *testing.T) {
	s := start(t, nil)
	long := strings.Repeat("<é", 2000)
	details := map[string]string{}
	for i := range 200 {
		details[fmt.Sprint(i, long)] = strings.Repeat("<", 2000)
	}
	keys := []string{long + "a", long + "b", "\xfe", "\xff"}
	for _, key := range keys {
		if err := s.Send(t.Context(), Alert{Key: key, Summary: long, Details: details}); err != nil {
			t.Fatal(err)
		}
	}
	seen := map[string]bool{}
	for _, e := range s.want(t, pagerDutyPath, len(keys)) {
		if len(e.DedupKey) > 255 || len(e.Payload.Summary) > 1024 || e.size > 512_000 || seen[e.DedupKey] {
			t.Errorf("key %q, summary of %d bytes, event of %d", e.DedupKey, len(e.Payload.Summary), e.size)
		}
		seen[e.DedupKey] = true
	}
	for _, b := range s.want(t, slackPath, len(keys))[0].Blocks {
		if n := len(b.Text.Text); n > 3000 {
			t.Errorf("a section has %d bytes", n)
		}
	}
}

func TestRetries(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, path string, n int) {
		if path == slackPath || n < 3 {
			http.Error(w, "cannot serve "+slackPath, http.StatusServiceUnavailable)
		}
	})
	err := s.Send(t.Context(), Alert{Summary: "failed"})
	wantError(t, err, "alert Slack: HTTP 503")
	s.want(t, slackPath, maxTries)
	e := s.want(t, pagerDutyPath, 3)
	if e[0].DedupKey == "" || e[0].DedupKey != e[2].DedupKey || strings.Contains(err.Error(), "PagerDuty") {
		t.Errorf("events %+v, error %v", e, err)
	}
}

func TestRetryAfter(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, path string, n int) {
		if n == 1 {
			w.Header().Set("Retry-After", map[string]string{
				slackPath: "1", pagerDutyPath: time.Now().Add(time.Hour).UTC().Format(http.TimeFormat),
			}[path])
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	began := time.Now()
	wantError(t, s.Send(t.Context(), Alert{Summary: "late"}), "alert PagerDuty: HTTP 429")
	if time.Since(began) < time.Second {
		t.Error("retried before the time that Slack asked for")
	}
	s.want(t, slackPath, 2)
	s.want(t, pagerDutyPath, 1)
}

func TestRefusalsAreFinal(t *testing.T) {
	s := start(t, func(w http.ResponseWriter, path string, _ int) {
		if path == pagerDutyPath {
			http.Error(w, "invalid key "+routingKey, http.StatusBadRequest)
			return
		}
		w.Header().Set("Location", "/")
		w.WriteHeader(http.StatusFound)
	})
	err := s.Send(t.Context(), Alert{Summary: "failed"})
	wantError(t, err, "alert Slack: HTTP 302")
	wantError(t, err, "alert PagerDuty: HTTP 400: invalid key [secret]")
	s.want(t, slackPath, 1)
	s.want(t, pagerDutyPath, 1)
}

func TestDroppedConnection(t *testing.T) {
	s := start(t, func(http.ResponseWriter, string, int) { panic(http.ErrAbortHandler) })
	wantError(t, s.Send(t.Context(), Alert{Summary: "failed"}), "alert Slack: EOF")
}

func TestHungSlackDoesNotDelayThePage(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := start(t, func(_ http.ResponseWriter, path string, _ int) {
		if path == pagerDutyPath {
			cancel()
		}
		<-t.Context().Done()
	})
	if err := s.Send(ctx, Alert{Summary: "failed"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	s.want(t, pagerDutyPath, 1)
}

func TestFromEnv(t *testing.T) {
	for want, env := range map[string]map[string]string{
		"BTMIGRATE_SLACK_WEBHOOK: not a URL": {envSlackWebhook: "https://x/%zz" + slackPath},
		"must use https":                     {envSlackWebhook: "http://example.invalid" + slackPath},
		"BTMIGRATE_PAGERDUTY_URL: not a URL": {envPagerDutyKey: routingKey, envPagerDutyURL: routingKey},
		"nobody would be paged":              {envPagerDutyURL: "https://example.invalid"},
	} {
		_, err := FromEnv(func(name string) string { return env[name] })
		wantError(t, err, want)
	}
	empty, err := FromEnv(func(string) string { return "" })
	for _, n := range []*Notifier{nil, empty} {
		if err := errors.Join(err, n.Send(t.Context(), Alert{}), n.Resolve(t.Context(), "k")); err != nil {
			t.Error(err)
		}
	}
}
