package claim_test

import (
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

func TestAStoredClaimStillOpens(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		// Where a claim is stored is part of the format.
		rows := b.Dump(b.Table(claim.TableID), bigtable.InfiniteRange(""))
		golden.Check(t, "claim.v1.txt", []byte(claim.TableID+"\n"+strings.Join(rows, "\n")+"\n"))

		rival := b.Config
		rival.Target.Table = "users_v3"
		own, other, err := claim.Claims{Config: rival}.Check(b.Ctx)
		if want := (claim.Claims{Config: b.Config}).Own(); err != nil || own || other == nil || *other != want {
			t.Errorf("it reads back as %+v (own %t, %v)", other, own, err)
		}
	})
}
