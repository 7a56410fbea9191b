package control

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
)

func TestAGuardsHeartbeatStillOpens(t *testing.T) {
	want := storedGuardBeat{Format: guardFormat, GuardBeat: GuardBeat{ID: "id", Tenants: []string{"*", "a\xff"}, Began: 7}}
	stored, err := json.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	var got storedGuardBeat
	if err := json.Unmarshal(golden.Check(t, "guard.v1.json", stored), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}
