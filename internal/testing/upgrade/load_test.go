package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
)

// rules are the GC rules of the test data, by how the client prints them.
var rules = map[string]bigtable.GCPolicy{
	"":               bigtable.NoGcPolicy(),
	"versions() > 2": bigtable.MaxVersionsPolicy(2),
	"(versions() > 1 || age() > 30d)": bigtable.UnionPolicy(
		bigtable.MaxVersionsPolicy(1), bigtable.MaxAgePolicy(30*24*time.Hour)),
}

// folders says where the migrations of each earlier protocol are.
var folders = map[int]string{1: "testdata", 2: filepath.Join("testdata", "protocol2")}

// eachLayout runs test on each stored migration of a kind, from the moment of its dump.
func eachLayout(t *testing.T, kind string, test func(*testing.T, *migration)) {
	for protocol := range folders {
		eachLayoutOf(t, protocol, kind, test)
	}
}

// eachLayoutOf is eachLayout for the migrations of one protocol.
func eachLayoutOf(t *testing.T, protocol int, kind string, test func(*testing.T, *migration)) {
	for name, layout := range testbed.Ordered {
		opts := testbed.Options{Layout: layout, NoInit: true}
		if name != "copy" {
			opts.Configure = func(cfg *config.Config) { cfg.Exclude.Families = []string{"debug"} }
		}
		t.Run(fmt.Sprintf("protocol %d %s", protocol, name), func(t *testing.T) {
			testbed.Run(t, opts, func(t *testing.T, b *testbed.Bed) {
				load(b, filepath.Join(folders[protocol], kind+"-"+name+".txt"))
				test(t, &migration{Bed: b, began: protocol})
			})
		})
	}
}

func load(b *testbed.Bed, path string) {
	data, err := os.ReadFile(path)
	b.Must(err)
	b.Must(b.Admin.DeleteTable(b.Ctx, testbed.Source))
	var table string
	for line := range strings.Lines(string(data)) {
		switch word, rest, _ := strings.Cut(strings.TrimSpace(line), " "); word {
		case "":
		case "time":
			dumped, err := time.Parse(time.RFC3339Nano, rest)
			b.Must(err)
			time.Sleep(time.Until(dumped))
		case "table":
			table = rest
			b.CreateTable(table, nil)
		case "family":
			loadFamily(b, table, rest)
		case "cell":
			loadCell(b, table, rest)
		default:
			b.T.Fatalf("%s: cannot read %q", path, line)
		}
	}
}

func loadFamily(b *testbed.Bed, table, fields string) {
	var name, printed string
	_, err := fmt.Sscanf(fields, "%s %q", &name, &printed)
	b.Must(err)
	rule, known := rules[printed]
	if !known {
		b.T.Fatalf("unknown GC rule %q", printed)
	}
	b.Must(b.Admin.CreateColumnFamilyWithConfig(b.Ctx, table, name, bigtable.Family{GCPolicy: rule}))
}

func loadCell(b *testbed.Bed, table, fields string) {
	var key, column, value string
	var at bigtable.Timestamp
	_, err := fmt.Sscanf(fields, "%q %q %d %q", &key, &column, &at, &value)
	b.Must(err)
	family, qualifier, _ := strings.Cut(column, ":")
	mut := bigtable.NewMutation()
	mut.Set(family, qualifier, at, []byte(value))
	b.Must(b.Table(table).Apply(b.Ctx, key, mut))
}
