package load

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

// A request has one filter for all its rows, which by columns alone would pass every period of every user here.
func TestAListOfKeysLeavesItsPackedNeighbours(t *testing.T) {
	salted := config.Layout{Kind: "pack", Key: "{hash(user)%4}#{tenant}#{user}#"}
	layouts := map[string]config.Layout{"pack": testbed.Pack, "salted": salted, "version 1": testbed.PackV1}
	for name, layout := range layouts {
		for _, periods := range []int{12, 40} {
			testbed.Run(t, testbed.Options{Layout: layout}, func(t *testing.T, b *testbed.Bed) {
				wanted := fillOddUsers(b, periods)
				app := b.App("app")
				b.Migrate(tenants.StopWrite, "acme")
				fetched := func(keys ...string) int64 {
					before := b.Server.Stats(testbed.Target).ResponseBytes
					got, want := b.Dump(app, bigtable.RowList(keys)), b.Dump(b.Table(testbed.Source), bigtable.RowList(keys))
					if len(got) != len(keys) || !slices.Equal(got, want) {
						t.Errorf("%s: %d keys read as %q, want %q", name, len(keys), got, want)
					}
					return b.Server.Stats(testbed.Target).ResponseBytes - before
				}
				var oneByOne int64
				for _, key := range wanted {
					oneByOne += fetched(key)
				}
				what := fmt.Sprintf("%s, %d periods: bytes for a list of keys, as a multiple of one by one", name, periods)
				atMost(t, what, float64(fetched(wanted...))/float64(oneByOne), 1.1)
			})
		}
	}
}

// fillOddUsers writes users whose names mean something in a regex, and returns the key of one row of each.
func fillOddUsers(b *testbed.Bed, periods int) (wanted []string) {
	random := rand.New(rand.NewPCG(1, 1))
	names := []string{".*", "a|b", "(", `\`, `\E`, "\n", "\x00", "\x001", "é", "\xff\xfe", "[a", "a", "b"}
	for i := range 3 * len(names) {
		user := fmt.Sprint("acme#", names[i%len(names)], i/len(names), "#")
		for period := range periods {
			b.Set(b.Table(testbed.Source), fmt.Sprint(user, period), fmt.Sprintf("%x", random.Uint64()))
		}
		wanted = append(wanted, fmt.Sprint(user, i%periods))
	}
	return wanted
}
