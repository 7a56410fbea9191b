// Package serve puts requests of Bigtable's data API into the protocol's terms, and its results into replies.
package serve

import (
	"io"

	"google.golang.org/protobuf/proto"
)

// Replies is the answer to a server-streaming request. It is pulled, so a caller in the same process needs
// no goroutine. It holds nothing once RecvMsg has failed or the request's context has ended.
type Replies interface {
	// RecvMsg fills an empty message of the method's response type, or returns io.EOF.
	RecvMsg(msg any) error
}

// listed is an answer that is already complete.
type listed[M proto.Message] struct {
	messages []M
	move     func(to, from M)
}

func (l *listed[M]) RecvMsg(msg any) error {
	if len(l.messages) == 0 {
		return io.EOF
	}
	l.move(msg.(M), l.messages[0])
	l.messages = l.messages[1:]
	return nil
}
