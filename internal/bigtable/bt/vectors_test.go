package bt

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/row"
)

// vector is one of Google's ReadRows test cases. Its results are cells, and perhaps then an error.
type vector struct {
	Description string
	Chunks      []json.RawMessage
	Results     []struct {
		RowKey, FamilyName, Qualifier, Value, Label string
		TimestampMicros                             int64 `json:",string"`
		Error                                       bool
	}
}

func googlesVectors(t *testing.T) []vector {
	const module, vectors = "cloud.google.com/go/bigtable", "internal/conformance/testdata/readrows.json"
	dir, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", module).Output()
	if err != nil {
		t.Fatal(err)
	}
	data, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), vectors))
	if err != nil {
		t.Fatal(err)
	}
	var file struct{ ReadRowsTests []vector }
	if err := json.Unmarshal(data, &file); err != nil || len(file.ReadRowsTests) < 48 {
		t.Fatalf("read %d vectors (%v)", len(file.ReadRowsTests), err)
	}
	return file.ReadRowsTests
}

// replay is a connection whose one stream returns fixed messages.
type replay struct {
	grpc.ClientConnInterface
	grpc.ClientStream
	messages []*pb.ReadRowsResponse
}

func (r *replay) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return r, nil
}

func (r *replay) SendMsg(any) error { return nil }
func (r *replay) CloseSend() error  { return nil }

func (r *replay) RecvMsg(msg any) (err error) {
	if len(r.messages) == 0 {
		return io.EOF
	}
	msg.(*Raw).Bytes, err = proto.Marshal(r.messages[0])
	r.messages = r.messages[1:]
	return err
}

// scanOf returns a line for each cell in the messages, and one for an error.
func scanOf(ctx context.Context, messages []*pb.ReadRowsResponse) (lines []string) {
	table := NewTable(&replay{messages: messages}, "t", "")
	err := table.Each(ctx, Read{Ranges: []row.Range{{}}}, func(r row.Row) error {
		for _, c := range r.Cells {
			labels := strings.Join(c.Labels, ",")
			lines = append(lines, cellLine(r.Key, c.Family, c.Qualifier, c.Timestamp, c.Value, labels))
		}
		return nil
	})
	if err != nil {
		lines = append(lines, "error")
	}
	return lines
}

func cellLine(key, family string, qualifier []byte, timestamp int64, value []byte, label string) string {
	return fmt.Sprintf("%q %q %q %d %q %q", key, family, qualifier, timestamp, value, label)
}

func (v vector) want() (lines []string) {
	for _, r := range v.Results {
		line := cellLine(r.RowKey, r.FamilyName, []byte(r.Qualifier), r.TimestampMicros, []byte(r.Value), r.Label)
		if r.Error {
			line = "error"
		}
		lines = append(lines, line)
	}
	return lines
}

func TestGooglesReadRowsVectors(t *testing.T) {
	for _, v := range googlesVectors(t) {
		t.Run(v.Description, func(t *testing.T) {
			together := &pb.ReadRowsResponse{}
			var apart []*pb.ReadRowsResponse
			for _, text := range v.Chunks {
				c := &pb.ReadRowsResponse_CellChunk{}
				if err := protojson.Unmarshal(text, c); err != nil {
					t.Fatal(err)
				}
				together.Chunks = append(together.Chunks, c)
				apart = append(apart, &pb.ReadRowsResponse{Chunks: []*pb.ReadRowsResponse_CellChunk{c}})
			}
			for _, messages := range [][]*pb.ReadRowsResponse{{together}, apart} {
				if got := scanOf(t.Context(), messages); !slices.Equal(got, v.want()) {
					t.Errorf("in %d messages: got %v, want %v", len(messages), got, v.want())
				}
			}
		})
	}
}
