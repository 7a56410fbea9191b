package plan_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"
	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/jobs/plan"
)

const kib = 1 << 10

// noise returns bytes that do not compress.
func noise(size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value) // never fails
	return value
}

// fillUser gives a user some rows, each with some cells that hold value.
func fillUser(b *testbed.Bed, user string, rows, cells int, value []byte) {
	for period := range rows {
		mut := bigtable.NewMutation()
		for cell := range cells {
			mut.Set("e", fmt.Sprint(cell), 1000, value)
		}
		b.Must(b.Table(testbed.Source).Apply(b.Ctx, fmt.Sprintf("acme#%s#p%03d", user, period), mut))
	}
}

func TestLargeEntitiesAreNamed(t *testing.T) {
	for name, c := range map[string]struct {
		layout      config.Layout
		exclude     []string
		rows, cells int
		value       []byte
		want        string
	}{
		"rows that share a target row": {
			layout: testbed.Pack, rows: 30, cells: 1, value: noise(100 * kib),
			want: `takes 2.9 MiB, and a row's limit is 4.0 MiB`,
		},
		"the same rows under copy": {layout: testbed.Copy, rows: 30, cells: 1, value: noise(100 * kib)},
		"rows that compress":       {layout: testbed.Pack, rows: 30, cells: 1, value: make([]byte, 100*kib)},
		"rows that are excluded": {
			layout: testbed.Pack, exclude: []string{"e"}, rows: 30, cells: 1, value: noise(100 * kib),
		},
		"one wide row": {
			layout: testbed.Copy, rows: 1, cells: 30, value: noise(100 * kib),
			want: `row "acme#u0050x#p000" takes 2.9 MiB`,
		},
		"one large cell": {
			layout: testbed.Pack, rows: 1, cells: 1, value: noise(1024 * kib),
			want: `which holds "acme#u0050x#p000", has a cell of 1.0 MiB`,
		},
		"over the limit": {
			layout: testbed.Pack, rows: 55, cells: 1, value: noise(100 * kib), want: "takes at least 4.0 MiB",
		},
		"too long to measure": {
			layout: testbed.Pack, rows: 80, cells: 1, value: make([]byte, 100*kib), want: "too long to measure",
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Run(t, testbed.Options{Layout: c.layout, NoInit: true}, func(t *testing.T, b *testbed.Bed) {
				b.Config.Exclude.Families = c.exclude
				b.Fill(100, 3, "acme")
				fillUser(b, "u0050x", c.rows, c.cells, c.value)
				large, err := plan.FindLargeInSmallTable(b.Ctx, b.Config)
				b.Must(err)
				got := fmt.Sprint(large)
				named := len(large) == 1 && strings.Contains(got, "acme#u0050x#") && strings.Contains(got, c.want)
				if (c.want == "" && len(large) > 0) || (c.want != "" && !named) {
					t.Errorf("found %s, want %q", got, c.want)
				}
			})
		})
	}
}

func TestTheSearchForLargeEntitiesIsBounded(t *testing.T) {
	testbed.Run(t, testbed.Options{Layout: testbed.Pack, NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		for user := range 16 {
			fillUser(b, fmt.Sprint("u", user), 30, 1, noise(100*kib))
		}
		large, err := plan.FindLargeInSmallTable(b.Ctx, b.Config)
		b.Must(err)
		// The table has 47 MiB and the bound is 16 MiB. Scans read a little ahead.
		if read := b.Server.Stats(testbed.Source).ResponseBytes; len(large) < 4 || read > 24<<20 {
			t.Errorf("it read %d bytes, and found %d entities", read, len(large))
		}
	})
}

func TestARowThatCannotBeMeasuredLeavesThePlanWhole(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(10, 1, "acme")
		reversed := func(req proto.Message) bool { return req.(*pb.ReadRowsRequest).Reversed }
		b.Server.Inject(emulator.Fault{
			Match: emulator.Match{Method: "ReadRows", When: reversed},
			Err:   status.Error(codes.FailedPrecondition, "the row is too large"),
		})
		p, err := plan.Make(b.Ctx, b.Config, plan.Options{})
		if err != nil || p.Total.Rows != 10 || p.Unmeasured == nil {
			t.Errorf("got %+v, %v", p, err)
		}
	})
}
