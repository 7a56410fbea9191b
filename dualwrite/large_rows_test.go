package dualwrite_test

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/btmigrate/btmigrate/dualwrite"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// The row is too large for a shadow read's first attempt, and its frames are too many to be pooled.
func TestAHugeRowIsServedAndComparedThroughTheSidecar(t *testing.T) {
	const key = "acme#huge#p1"
	b := testbed.Listen(t, testbed.Options{})
	conn, err := grpc.NewClient(sidecar(b, dualwrite.Sidecar{Listen: "127.0.0.1:0"}, b.Config), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(bt.MaxMessage)))
	b.Must(err)
	defer conn.Close()
	table := stockClient(b, conn).Open(testbed.Source)
	value := make([]byte, 17<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	mut := bigtable.NewMutation()
	mut.Set("d", "c", 1000, value)
	b.Must(table.Apply(b.Ctx, key, mut))
	readsBack := func(stage tenants.Stage) {
		found, err := table.ReadRow(b.Ctx, key)
		b.Must(err)
		if len(found["d"]) != 1 || !bytes.Equal(found["d"][0].Value, value) {
			t.Fatalf("at %s the row differs", stage)
		}
	}

	b.Migrate(tenants.Verify, "acme")
	b.Sweep("acme")
	readsBack(tenants.Verify)
	for giveUp := time.Now().Add(time.Minute); tally(b, "acme").Matched == 0; {
		if time.Now().After(giveUp) {
			t.Fatalf("the row was never compared: %+v", tally(b, "acme").Counts)
		}
	}
	b.Force(tenants.RungSwitchRead, "acme")
	readsBack(tenants.SwitchRead)
}
