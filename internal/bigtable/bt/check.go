package bt

import (
	"cmp"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// CheckKey returns the service's error for a row key that no table can hold.
func CheckKey[K string | []byte](key K) error {
	if len(key) == 0 || len(key) > MaxKey {
		return status.Errorf(codes.InvalidArgument, "btmigrate: a row key has 1 to %d bytes, and this one has %d",
			MaxKey, len(key))
	}
	return nil
}

// CheckRowSet returns the service's error for what [Ranges] would pass over in silence.
func CheckRowSet(set *pb.RowSet) error {
	for _, key := range set.GetRowKeys() {
		if err := CheckKey(key); err != nil {
			return err
		}
	}
	for _, r := range set.GetRowRanges() {
		start := cmp.Or(string(r.GetStartKeyClosed()), string(r.GetStartKeyOpen()))
		if end := cmp.Or(string(r.GetEndKeyClosed()), string(r.GetEndKeyOpen())); end != "" && start > end {
			return status.Error(codes.InvalidArgument, "btmigrate: a row range starts after its end")
		}
	}
	return nil
}
