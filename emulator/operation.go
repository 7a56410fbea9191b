package emulator

import (
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/longrunning/autogen/longrunningpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// operations holds the long-running operations of the admin APIs, by name.
type operations struct {
	mu      sync.Mutex
	started map[string]operation
}

type operation struct {
	name   string
	result *anypb.Any
	ends   time.Time
}

// start records an operation on a resource, which will report its result after a while.
func (o *operations) start(
	resource string, result proto.Message, takes time.Duration,
) (*longrunningpb.Operation, error) {
	packed, err := anypb.New(result)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.started == nil {
		o.started = map[string]operation{}
	}
	name := fmt.Sprintf("operations/%s/operations/%d", resource, len(o.started)+1)
	o.started[name] = operation{name: name, result: packed, ends: time.Now().Add(takes)}
	return o.started[name].message(), nil
}

func (op operation) message() *longrunningpb.Operation {
	if time.Now().Before(op.ends) {
		return &longrunningpb.Operation{Name: op.name}
	}
	result := &longrunningpb.Operation_Response{Response: op.result}
	return &longrunningpb.Operation{Name: op.name, Done: true, Result: result}
}

func (db *database) getOperation(req *longrunningpb.GetOperationRequest) (*longrunningpb.Operation, error) {
	db.operations.mu.Lock()
	defer db.operations.mu.Unlock()
	op, ok := db.operations.started[req.Name]
	if !ok {
		return nil, status.Errorf(codes.NotFound, "operation %q not found", req.Name)
	}
	return op.message(), nil
}
