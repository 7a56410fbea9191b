package emulator

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The service's published limits.
const (
	maxKeyBytes         = 4 << 10
	maxQualifierBytes   = 16 << 10
	maxCellBytes        = 100 << 20
	maxMutationBytes    = 200 << 20
	maxRowBytes         = 256 << 20
	maxMessageBytes     = 256 << 20
	maxMutations        = 100_000
	maxFilterBytes      = 20_480
	maxFilterDepth      = 20
	maxReadRequestBytes = 512 << 10
	minTokenBytes       = 8
	idempotencyWindow   = 15 * time.Minute
)

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func checkLimit(what string, n, limit int) error {
	if n > limit {
		return invalid("too many %s: %d, and the limit is %d", what, n, limit)
	}
	return nil
}

func checkKey(key []byte) error {
	if len(key) == 0 {
		return invalid("row keys must be non-empty")
	}
	return checkLimit("bytes in a row key", len(key), maxKeyBytes)
}

func checkMutationCount(n int) error {
	if n == 0 {
		return invalid("no mutations provided")
	}
	return checkLimit("mutations", n, maxMutations)
}
