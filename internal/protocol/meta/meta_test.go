package meta

import (
	"bytes"
	"fmt"
	"regexp"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/row"
)

// journalFamily is the journal table's, which stores intents in the same form.
const journalFamily = "j"

func cellOf(mut *pb.Mutation) row.Cell {
	set := mut.GetSetCell()
	return row.Cell{
		Family: set.FamilyName, Qualifier: set.ColumnQualifier, Timestamp: set.TimestampMicros, Value: set.Value,
	}
}

func TestStoredMetaAndJournalCellsStillOpen(t *testing.T) {
	deadline := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	in := NewIntent("acme#\xff", deadline.Add(-time.Millisecond))
	copy(in.id[9:], "random-bytes")
	token := cellOf(SetToken())
	copy(token.Value[1:], "sixteen-at-random")
	var stored []byte
	for _, c := range []row.Cell{cellOf(in.Set(Family)), cellOf(SetSeal), token, cellOf(in.Set(journalFamily))} {
		stored = fmt.Appendf(stored, "%q %q %d %q\n", c.Family, c.Qualifier, c.Timestamp, c.Value)
	}
	stored = fmt.Appendf(stored, "%q %q 0 %q\n", Family, StrayColumn, StrayKey("acme"))

	var cells []row.Cell
	for line := range bytes.Lines(golden.Check(t, "meta.v1.txt", stored)) {
		var c row.Cell
		if _, err := fmt.Sscanf(string(line), "%q %q %d %q", &c.Family, &c.Qualifier, &c.Timestamp, &c.Value); err != nil {
			t.Fatal(err)
		}
		cells = append(cells, c)
	}
	row.Sort(cells)
	meta, rest, err := Split(cells)
	if err != nil || !meta.Sealed || meta.Home(in.Key) || !meta.Home("acme#neighbour") ||
		len(meta.Token) != 17 || len(meta.Intents) != 1 || len(rest) != 1 {
		t.Fatalf("the meta reads back as %+v (%v)", meta, err)
	}
	if journalled, err := ParseIntent(&rest[0]); err != nil || journalled != in ||
		meta.Intents[0] != in || !in.Deadline().Equal(deadline) {
		t.Errorf("the intents read back as %+v and %+v (%v)", meta.Intents[0], journalled, err)
	}
}

func TestOnlyTheMetaFamilyIsHidden(t *testing.T) {
	data := regexp.MustCompile("^(?:" + Data.GetFamilyNameRegexFilter() + ")$")
	names := []string{""}
	for i := 0; len(names[i]) < 5; i++ {
		for _, c := range "_btmx" {
			name := names[i] + string(c)
			names = append(names, name)
			if data.MatchString(name) == (name == Family) {
				t.Errorf("the filter is wrong about %q", name)
			}
		}
	}
}

func FuzzMeta(f *testing.F) {
	c := cellOf(NewIntent("key", time.Unix(1, 0)).Set(Family))
	f.Add(c.Qualifier, c.Value)
	f.Fuzz(func(t *testing.T, qualifier, value []byte) {
		meta, data, err := Split([]row.Cell{
			{Family: "A"}, {Family: Family, Qualifier: qualifier, Value: value}, {Family: "z"},
		})
		if err != nil {
			return
		}
		// A cell that may be an intent is never passed over: that would make a dirty row look clean.
		if isIntent := bytes.HasPrefix(qualifier, []byte(intentPrefix)); len(data) != 2 ||
			isIntent != (len(meta.Intents) == 1) {
			t.Fatalf("%q gives %+v and %+v", qualifier, meta, data)
		}
		for _, in := range meta.Intents {
			if c := cellOf(in.Set(Family)); !bytes.Equal(c.Qualifier, qualifier) || !bytes.Equal(c.Value, value) {
				t.Errorf("the intent would be stored as %+v", c)
			}
		}
	})
}
