package bt

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The policy for work that is safe to repeat.
const (
	maxAttempts  = 10
	firstPause   = 50 * time.Millisecond
	longestPause = 5 * time.Second
)

// Definite reports whether a write that returned err has certainly either happened or not. After
// any other error it may still take effect, until its deadline plus the grace period.
func Definite(err error) bool {
	switch status.Code(err) {
	case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied,
		codes.Unauthenticated, codes.FailedPrecondition, codes.OutOfRange, codes.Unimplemented:
		return true
	default:
		return false
	}
}

// Transient reports whether the same request may succeed later.
func Transient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Aborted, codes.Internal:
		return true
	case codes.ResourceExhausted: // push-back, unless gRPC refused the message for its size
		return !TooLarge(err)
	default:
		_, invited := RetryAfter(err)
		return invited || errors.Is(err, context.DeadlineExceeded)
	}
}

// TooLarge reports whether gRPC refused a message for its size.
func TooLarge(err error) bool {
	return status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
}

// RetryAfter returns how long the service asks to be left alone, if err carries RetryInfo.
func RetryAfter(err error) (pause time.Duration, ok bool) {
	if err == nil {
		return 0, false
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			return info.GetRetryDelay().AsDuration(), true
		}
	}
	return 0, false
}

// retryPauses is the policy's backoff, made longer whenever the last error asks for that.
type retryPauses struct {
	backoff.BackOff
	lastErr error
}

func newRetryPauses() *retryPauses {
	return &retryPauses{BackOff: NewBackoff(firstPause, longestPause)}
}

func (p *retryPauses) NextBackOff() time.Duration {
	asked, _ := RetryAfter(p.lastErr)
	return max(asked, p.BackOff.NextBackOff())
}

// NewBackoff returns jittered pauses that double from first up to longest.
func NewBackoff(first, longest time.Duration) backoff.BackOff {
	b := &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.5}
	b.Reset()
	return b
}

// Retry runs op, which must be safe to repeat, up to ten times while it fails with a transient
// error. Each attempt gets timeout; pauses double from 50 ms to 5 s, and last at least as long
// as the service asks.
func Retry[T any](ctx context.Context, timeout time.Duration, op func(context.Context) (T, error)) (T, error) {
	pauses := newRetryPauses()
	value, err := backoff.Retry(ctx, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		value, err := op(ctx)
		pauses.lastErr = err
		if err != nil && !Transient(err) {
			err = backoff.Permanent(err)
		}
		return value, err
	}, backoff.WithBackOff(pauses), backoff.WithMaxTries(maxAttempts))
	if permanent, ok := errors.AsType[*backoff.PermanentError](err); ok {
		err = permanent.Err
	}
	return value, err
}

// Do is [Retry] for an operation with no result.
func Do(ctx context.Context, timeout time.Duration, op func(context.Context) error) error {
	_, err := Retry(ctx, timeout, func(ctx context.Context) (struct{}, error) { return struct{}{}, op(ctx) })
	return err
}

// Sleep waits for d, or returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Status gives err the gRPC status that a Bigtable client expects. Errors without one are Internal.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	return status.Error(codes.Internal, strings.ToValidUTF8(err.Error(), "?"))
}
