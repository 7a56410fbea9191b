package bt_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/row"
)

func keysOf(b *testbed.Bed, read bt.Read) (keys []string, err error) {
	err = bt.NewTable(b.Server.Conn(""), b.Config.Source.Name(), "").Each(b.Ctx, read, func(r row.Row) error {
		keys = append(keys, r.Key)
		return nil
	})
	return keys, err
}

func TestAScanResumesWithoutRepeatingOrSkipping(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		all := b.Fill(300, 1, strings.Repeat("t", 3000), "z") // more keys than one request may name
		keys := all[:300]
		for _, fault := range []emulator.Fault{{AfterRows: 7}, {AfterRows: 50, Hang: true}, {AfterRows: 1, Times: 300}} {
			for _, reversed := range []bool{false, true} {
				heal := b.Server.Inject(fault)
				got, err := keysOf(b, bt.Read{
					Ranges: bt.Points(keys), Reversed: reversed, ReadOptions: bt.ReadOptions{Page: 3, Retry: true, Stall: time.Second},
				})
				heal()
				if reversed {
					slices.Reverse(got)
				}
				if err != nil || !slices.Equal(got, keys) {
					t.Errorf("%+v, reversed %v: got %d rows (%v)", fault, reversed, len(got), err)
				}
			}
		}
	})
}

func TestAScanThatIsSlowToAnswerGetsLongerEachTime(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		keys := b.Fill(3, 1, "acme")
		b.Server.Inject(emulator.Fault{Latency: 5 * time.Second})
		read := bt.Read{Ranges: []row.Range{{}}, ReadOptions: bt.ReadOptions{Retry: true, Stall: time.Second}}
		if _, err := keysOf(b, read); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("with a fixed wait the scan gave %v", err)
		}
		read.LongestStall = 8 * time.Second
		if got, err := keysOf(b, read); err != nil || !slices.Equal(got, keys) {
			t.Errorf("got %q (%v)", got, err)
		}
	})
}

func TestNoRangesReadNothing(t *testing.T) {
	testbed.Run(t, testbed.Options{NoInit: true}, func(t *testing.T, b *testbed.Bed) {
		b.Fill(3, 1, "acme")
		if got, err := keysOf(b, bt.Read{}); err != nil || len(got) != 0 ||
			b.Server.Stats(testbed.Source).Calls["ReadRows"] != 0 {
			t.Errorf("got %q (%v)", got, err)
		}
	})
}
