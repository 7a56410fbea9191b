package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
)

// GetBrakes returns the brakes by kind. A kind that has none is absent.
func GetBrakes(ctx context.Context, c *control.Control) (map[Kind]Brakes, error) {
	all, _, err := get[map[Kind]Brakes](ctx, c, brakesKey)
	return all, err
}

// SetBrakes changes the brakes of one kind, or of every kind if kind is empty, and returns them all.
// Workers follow within two polls. change may be called more than once.
func SetBrakes(ctx context.Context, c *control.Control, kind Kind, change func(*Brakes)) (map[Kind]Brakes, error) {
	if kind != "" && !slices.Contains(Kinds(), kind) {
		return nil, fmt.Errorf("%w: there is no job of kind %q: the kinds are %v", config.ErrInvalid, kind, Kinds())
	}
	return update(ctx, c, brakesKey, func(all *map[Kind]Brakes) error {
		next := map[Kind]Brakes{}
		for _, k := range Kinds() {
			b := (*all)[k]
			if kind == "" || kind == k {
				change(&b)
			}
			if err := cmp.Or(checkRate(b.Rate), checkCount("the number of workers", b.Workers, maxWorkers)); err != nil {
				return err
			}
			if b != (Brakes{}) {
				next[k] = b
			}
		}
		*all = next
		return nil
	})
}
