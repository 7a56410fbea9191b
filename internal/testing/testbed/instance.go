package testbed

import (
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/bigtable"

	"github.com/btmigrate/btmigrate/config"
)

// Instance describes every table, with its families and protection, and the rows of all but the source.
func (b *Bed) Instance() string {
	b.T.Helper()
	ids, err := b.Admin.Tables(b.Ctx)
	b.Must(err)
	slices.Sort(ids)
	var lines []string
	for _, id := range ids {
		info, err := b.Admin.TableInfo(b.Ctx, id)
		b.Must(err)
		var families []string
		for _, f := range info.FamilyInfos {
			families = append(families, f.Name+" "+f.GCPolicy)
		}
		slices.Sort(families)
		lines = append(lines, fmt.Sprintf("%s %q protected=%v", id, families, info.DeletionProtection == bigtable.Protected))
		if id != Source {
			lines = append(lines, b.Dump(b.Table(id), bigtable.InfiniteRange(""))...)
		}
	}
	return strings.Join(lines, "\n")
}

// Edited returns a bed on the same tables, whose configuration has been edited.
func (b *Bed) Edited(edit func(*config.Config)) *Bed {
	b.T.Helper()
	cfg := b.Config
	edit(&cfg)
	cfg, err := cfg.Resolved()
	b.Must(err)
	return &Bed{T: b.T, Ctx: b.Ctx, Stand: b.Stand, Config: cfg}
}
