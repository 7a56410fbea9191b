package jsonproto

import (
	"bytes"
	"log"
	"os"
	"slices"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/layout/layouttest"
	"github.com/btmigrate/btmigrate/row"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestMain(m *testing.M) {
	if err := Register(); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

const ann = `{ "logins": 0, "name": "Ann", "verified": true, "tags": ["admin", "beta"] }`

// samples holds values that become protobuf, and values that must be kept as they are.
var samples = map[string]string{
	"acme#ann":     ann,
	"acme#empty":   `{}`,
	"acme#unknown": `{"name": "Bob", "nickname": "B"}`,
	"acme#null":    `{"name": null}`,
	"acme#quoted":  `{"logins": "3"}`,
	"globex#blank": "",
	"globex#bytes": "\x01\xff not JSON",
}

func fixture(t *testing.T) layouttest.Fixture {
	cfg, err := config.Load("migration.yaml")
	if err != nil {
		t.Fatal(err)
	}
	f := layouttest.Fixture{
		Config: cfg, Families: map[string]bigtable.Family{"d": {}}, Ranges: []row.Range{row.Prefix("acme#")},
	}
	for key, value := range samples {
		f.Rows = append(f.Rows, row.Row{Key: key, Cells: []row.Cell{
			{Family: "d", Qualifier: []byte("profile"), Timestamp: 1000, Value: []byte(value)},
			{Family: "d", Qualifier: []byte("note"), Timestamp: 1000, Value: []byte(value)},
		}})
	}
	return f
}

func TestLayout(t *testing.T) {
	if err := fixture(t).Check(); err != nil {
		t.Fatal(err)
	}
}

// profile reads a row's newest profile, as the application does.
func profile(t *testing.T, table *bigtable.Table, key string) []byte {
	t.Helper()
	r, err := table.ReadRow(t.Context(), key, bigtable.RowFilter(bigtable.ColumnFilter("profile")))
	if err != nil || len(r["d"]) == 0 {
		t.Fatalf("read %s: %v, %v", key, r, err)
	}
	return r["d"][0].Value
}

func TestApplicationSeesJSONAtEveryStage(t *testing.T) {
	fixture(t).Run(t, func(t *testing.T, client *bigtable.Client) {
		table := client.Open("profiles_v1")
		mut := bigtable.NewMutation()
		mut.Set("d", "profile", bigtable.ServerTime, []byte(ann))
		if err := table.Apply(t.Context(), "acme#new", mut); err != nil {
			t.Fatal(err)
		}
		for _, key := range []string{"acme#ann", "acme#new"} {
			if got := profile(t, table, key); !sameJSON(got, []byte(ann)) {
				t.Errorf("%s is %s", key, got)
			}
		}
		for key, want := range samples {
			if got := profile(t, table, key); key != "acme#ann" && string(got) != want {
				t.Errorf("%s is %q, want %q", key, got, want)
			}
		}
	})
}

// A change to the golden file needs a new version of the layout.
func TestTargetHoldsProtobuf(t *testing.T) {
	golden, err := os.ReadFile("testdata/profile-v1.golden")
	if err != nil {
		t.Fatal(err)
	}
	fixture(t).Run(t, func(t *testing.T, client *bigtable.Client) {
		if stored := profile(t, client.Open("profiles_v2"), "acme#ann"); !bytes.Equal(stored, golden) {
			t.Errorf("the target holds %q, want %q", stored, golden)
		}
	}, tenants.Finished)
}

func FuzzRoundTrip(f *testing.F) {
	for _, value := range samples {
		f.Add([]byte(value))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		back, err := decode(encode(value))
		if err != nil || (!slices.Equal(back, value) && !sameJSON(back, value)) {
			t.Fatalf("%q came back as %q, %v", value, back, err)
		}
	})
}
