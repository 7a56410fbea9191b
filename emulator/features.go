package emulator

import (
	"encoding/base64"
	"sync/atomic"

	btpb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// featureParser reads the bigtable-features header. It remembers the last one, as most calls repeat it.
type featureParser struct {
	last atomic.Pointer[parsedFeatures]
}

type parsedFeatures struct {
	header string
	flags  *btpb.FeatureFlags
}

// parse returns nil if the header is missing or malformed.
func (p *featureParser) parse(md metadata.MD) *btpb.FeatureFlags {
	headers := md["bigtable-features"]
	if len(headers) == 0 {
		return nil
	}
	if last := p.last.Load(); last != nil && len(headers) == 1 && last.header == headers[0] {
		return last.flags
	}
	flags := &btpb.FeatureFlags{}
	for _, header := range headers {
		wire, err := base64.URLEncoding.DecodeString(header)
		if err != nil || (proto.UnmarshalOptions{Merge: true}).Unmarshal(wire, flags) != nil {
			return nil
		}
	}
	if len(headers) == 1 {
		p.last.Store(&parsedFeatures{header: headers[0], flags: flags})
	}
	return flags
}
