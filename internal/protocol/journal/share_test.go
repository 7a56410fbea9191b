package journal

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
)

func TestAStoredCursorStillOpens(t *testing.T) {
	until := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	want := cursor{Format: cursorFormat, Next: []byte("k\xff\x00"), Met: 4096, Holds: []hold{{Owner: "id", Until: until}}}
	stored, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got cursor
	if err := json.Unmarshal(golden.Check(t, cursorKey+".v1.json", stored), &got); err != nil ||
		!reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}
