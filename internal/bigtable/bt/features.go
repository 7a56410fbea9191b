package bt

import (
	"encoding/base64"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

const featuresKey = "bigtable-features"

// The features that requests announce. Heartbeats and flow control change what a reply holds, so
// only the calls whose replies this package reads ask for them.
var (
	commonFeatures = announce(&pb.FeatureFlags{})
	scanFeatures   = announce(&pb.FeatureFlags{LastScannedRowResponses: true})
	batchFeatures  = announce(&pb.FeatureFlags{MutateRowsRateLimit2: true})
)

// announce returns the header for flags and those that every request has.
func announce(flags *pb.FeatureFlags) string {
	flags.ReverseScans = true
	flags.RetryInfo = true
	flags.MicrosecondTimestamp = true
	wire, _ := proto.Marshal(flags) // a message of booleans cannot fail
	return base64.URLEncoding.EncodeToString(wire)
}

func withFeatures(md metadata.MD, features string) metadata.MD {
	md = md.Copy()
	md[featuresKey] = []string{features}
	return md
}

// AcceptsHeartbeats reports whether a client's metadata announces that it can take a
// last_scanned_row_key. No other client may be sent one.
func AcceptsHeartbeats(md metadata.MD) bool {
	for _, header := range md[featuresKey] {
		var flags pb.FeatureFlags
		wire, err := base64.URLEncoding.DecodeString(header)
		if err == nil && proto.Unmarshal(wire, &flags) == nil && flags.LastScannedRowResponses {
			return true
		}
	}
	return false
}
