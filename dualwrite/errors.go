package dualwrite

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
)

// Refusals are FailedPrecondition, as clients retry Unavailable without end.
var (
	errNoPlace    = status.Error(codes.FailedPrecondition, "btmigrate: the row has no place in the target")
	errTargetSick = status.Error(codes.Unavailable, "btmigrate: the target keeps failing")
	errRowBusy    = status.Error(codes.Aborted, "btmigrate: the write was not made, as its row stayed busy")
)

func errSkipped(tenant string) error {
	return status.Errorf(codes.FailedPrecondition,
		"btmigrate: tenant %s was skipped, so its rows stayed in the source, which is no longer in use", text.Show(tenant))
}

func refused(err error) bool { return status.Code(err) == codes.FailedPrecondition }

// message returns an error's text without its status code.
func message(err error) string {
	return strings.TrimPrefix(status.Convert(err).Message(), "btmigrate: ")
}

// annotate says what err meant for the request, keeping its code.
func annotate(err error, what string) error {
	return status.Errorf(status.Code(bt.Status(err)), "btmigrate: %s: %s", what, message(err))
}
