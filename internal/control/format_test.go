package control

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/btmigrate/btmigrate/internal/testing/golden"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestAStoredMemberStillOpens(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	want := tenants.Member{
		ID: "id", Role: tenants.Proxy, Service: "api", Version: "1", Host: "pod", Started: at, Seen: at.Add(time.Hour),
		Read: 8, Ack: 7, Outdated: true, SyncLag: time.Second, Left: true,
	}
	stored, err := json.Marshal(storedMember{Format: memberFormat, Member: want})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decodeMember(golden.Check(t, "member.v1.json", stored)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
	// Where things are stored is part of the format.
	golden.Check(t, "keys.v1.txt",
		[]byte(logKey(12)+" "+recordFamily+":"+versionColumn+" "+recordFamily+":"+valueColumn+"\n"+
			memberPrefix+"id "+reportFamily+":"+memberColumn+"\n"))
}

func TestAMemberOfProtocol2StillOpens(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	want := tenants.Member{
		ID: "id", Role: tenants.Proxy, Started: at, Seen: at.Add(time.Hour), Read: 8, Ack: 7,
		Protocol: 2, Lapsed: at.Add(time.Minute), Astray: true, Unreported: true,
		Profiles: []tenants.ProfileUse{{Table: tenants.SourceTable, Profile: "live", Caller: "api", Writes: true}},
	}
	stored, err := json.Marshal(storedMember{Format: memberFormat, Member: want})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decodeMember(golden.Check(t, "member-protocol2.v1.json", stored)); err != nil ||
		!reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}

func TestAMemberThatIsLeavingStillOpens(t *testing.T) {
	at := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	want := tenants.Member{
		ID: "id", Role: tenants.Proxy, Started: at, Seen: at.Add(time.Hour), Read: 8, Ack: 7, Protocol: 3,
		Lease: time.Minute, WriteTimeout: time.Second, MaxStale: time.Hour, LeavesAt: at.Add(61 * time.Minute),
	}
	stored, err := json.Marshal(storedMember{Format: memberFormat, Member: want})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decodeMember(golden.Check(t, "member-protocol3.v1.json", stored)); err != nil ||
		!reflect.DeepEqual(got, want) {
		t.Errorf("it reads back as %+v (%v)", got, err)
	}
}
