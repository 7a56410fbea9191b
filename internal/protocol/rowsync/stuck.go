package rowsync

import (
	"errors"

	"google.golang.org/grpc/status"
)

// stuckError is a sync's error for a row that the target cannot be made to hold.
type stuckError struct{ error }

func (e stuckError) Unwrap() error              { return e.error }
func (e stuckError) GRPCStatus() *status.Status { return status.Convert(e.error) }

// Stuck reports whether a sync failed because the layout or Bigtable refuses its row as it stands.
func Stuck(err error) bool { return errors.As(err, new(stuckError)) }
