package meta

import (
	"fmt"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
)

func TestAStoredRowClaimStillOpens(t *testing.T) {
	c := cellOf(NewClaim().appendTo(nil)[0])
	copy(c.Value[1+len(tokenTag):], "random-bytes")
	line := fmt.Appendf(nil, "%q %q %d %q\n", c.Family, c.Qualifier, c.Timestamp, c.Value)
	stored := golden.Check(t, "claim.v1.txt", line)

	if _, err := fmt.Sscanf(string(stored), "%q %q %d %q", &c.Family, &c.Qualifier, &c.Timestamp, &c.Value); err != nil {
		t.Fatal(err)
	}
	meta, data, err := Split([]row.Cell{c})
	if err != nil || len(data) > 0 || len(meta.Intents) > 0 || meta.Token != "" || meta.Sealed {
		t.Errorf("a row with only a claim reads back as %+v and %v (%v)", meta, data, err)
	}
}

func TestATokenTellsItsRelease(t *testing.T) {
	for token, earlier := range map[string]bool{"": false, string(NewToken()): false, "\x01sixteen-at-rando": true} {
		if OfEarlierRelease(token) != earlier {
			t.Errorf("%q is taken to be of an earlier release: %v", token, !earlier)
		}
	}
}
