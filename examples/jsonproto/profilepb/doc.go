// Package profilepb holds the message that the jsonproto example stores.
package profilepb

//go:generate protoc --go_out=. --go_opt=paths=source_relative profile.proto
