package bt

import (
	"errors"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrStop ends a visit early, without error.
var ErrStop = errors.New("stop")

// Refusal gives err the status that clients do not retry.
func Refusal(err error) error {
	return status.Error(codes.FailedPrecondition, "btmigrate: "+err.Error())
}

// Refused reports whether err has the status of a [Refusal].
func Refused(err error) bool { return status.Code(err) == codes.FailedPrecondition }

// Message returns an error's text without its status code.
func Message(err error) string {
	return strings.TrimPrefix(status.Convert(err).Message(), "btmigrate: ")
}

// Annotate says what err meant for the request, keeping its code.
func Annotate(err error, what string) error {
	return status.Errorf(status.Code(Status(err)), "btmigrate: %s: %s", what, Message(err))
}

// RowFault reports whether err may be the fault of one row, so that others can be dealt with without it.
func RowFault(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange, codes.DataLoss:
		return true
	case codes.ResourceExhausted:
		return !Transient(err)
	default:
		return false
	}
}
