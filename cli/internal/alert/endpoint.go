package alert

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	maxTries     = 5
	tryTimeout   = 10 * time.Second
	totalTimeout = 30 * time.Second
	minSecret    = 6 // anything shorter, such as "v2", would blank parts of ordinary words
)

// endpoint posts JSON to one URL.
type endpoint struct {
	name, url  string
	redact     *strings.Replacer
	firstPause time.Duration
}

func newEndpoint(name, url string, secrets ...string) endpoint {
	var pairs []string
	for _, s := range secrets {
		if len(s) >= minSecret {
			pairs = append(pairs, s, "[secret]")
		}
	}
	return endpoint{name: name, url: url, redact: strings.NewReplacer(pairs...), firstPause: 500 * time.Millisecond}
}

// parseURL does not pass on the parser's error, which quotes the URL.
func parseURL(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Hostname() == "" {
		return nil, errors.New("not a URL: it must begin with https:// and a host")
	}
	loopback := u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
	if u.Scheme != "https" && (u.Scheme != "http" || !loopback) {
		return nil, errors.New("the URL must use https, as requests carry a secret")
	}
	return u, nil
}

func (e *endpoint) post(ctx context.Context, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("alert %s: %w", e.name, err)
	}
	limited, cancel := context.WithTimeout(ctx, totalTimeout)
	defer cancel()
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval = e.firstPause
	pace.Multiplier = 2
	_, err = backoff.Retry(limited, func() (struct{}, error) { return struct{}{}, e.try(limited, body) },
		backoff.WithBackOff(pace), backoff.WithMaxTries(maxTries), backoff.WithMaxElapsedTime(totalTimeout))
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("alert %s: %w", e.name, ctx.Err())
	}
	// Not wrapped: the chain holds the URL.
	return fmt.Errorf("alert %s: %s", e.name, printable(e.redact.Replace(err.Error()), 300))
}

func (e *endpoint) try(ctx context.Context, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = true // alerts are rare, and an idle connection would keep goroutines alive
	// Slack redirects a mistyped webhook to a web page, whose 200 would pass for a delivery.
	client := http.Client{
		Timeout:       tryTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		var withURL *url.Error
		if errors.As(err, &withURL) {
			return withURL.Err
		}
		return err
	}
	defer resp.Body.Close()
	return replyError(resp)
}

func replyError(resp *http.Response) error {
	if resp.StatusCode/100 == 2 {
		return nil
	}
	reply, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status is enough if this fails
	err := fmt.Errorf("HTTP %d: %s", resp.StatusCode, bytes.TrimSpace(reply))
	if code := resp.StatusCode; code < 500 && code != http.StatusTooManyRequests && code != http.StatusRequestTimeout {
		return backoff.Permanent(err)
	}
	if pause := retryAfter(resp.Header.Get("Retry-After")); pause > 0 {
		return fmt.Errorf("%w (%w)", err, &backoff.RetryAfterError{Duration: pause})
	}
	return err
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseInt(header, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return time.Until(at)
	}
	return 0
}
