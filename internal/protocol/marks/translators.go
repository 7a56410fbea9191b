package marks

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/base/versioned"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/internal/protocol/meta"
	"github.com/btmigrate/btmigrate/row"
)

// Translators write nothing of themselves, except from when their table has a successor until they are retired.
// Each then has a row, so that the successor can wait for them to be replaced rather than cut them off.
const (
	translatorPrefix = meta.MarkerKey + "/translators/"
	translatorColumn = "h"
	translatorFormat = 1
)

// Translator is a process that serves a finished table and knows nothing of its successor's log.
type Translator struct {
	Format  int       `json:"format"`
	ID      string    `json:"-"`
	Service string    `json:"service"`
	Host    string    `json:"host"`
	Seen    time.Time `json:"seen"`
}

// Announce makes one attempt to write t's row.
func (t Translator) Announce(ctx context.Context, table *bt.Table) error {
	t.Format = translatorFormat
	value, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return table.Mutate(ctx, translatorPrefix+t.ID, bt.Set(meta.Family, []byte(translatorColumn), 0, value))
}

// Withdraw makes one attempt to remove t's row.
func (t Translator) Withdraw(ctx context.Context, table *bt.Table) error {
	return table.Mutate(ctx, translatorPrefix+t.ID, bt.DeleteColumn(meta.Family, []byte(translatorColumn), 0, 0))
}

// String names t for a person.
func (t Translator) String() string { return text.Show(t.Service) + " on " + text.Show(t.Host) }

// Translators lists those that have announced themselves after a time.
func Translators(ctx context.Context, table *bt.Table, since time.Time, opts bt.ReadOptions) ([]Translator, error) {
	var found []Translator
	read := bt.Read{
		Ranges: []row.Range{row.Prefix(translatorPrefix)}, Filter: bt.Column(meta.Family, translatorColumn),
		ReadOptions: opts,
	}
	err := table.Each(ctx, read, func(r row.Row) error {
		t := Translator{ID: strings.TrimPrefix(r.Key, translatorPrefix)}
		if err := versioned.Unmarshal(r.Cells[0].Value, &t, &t.Format, translatorFormat); err != nil {
			return err
		}
		if t.Seen.After(since) {
			found = append(found, t)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the translators of %s: %w", table.Name, err)
	}
	return found, nil
}
