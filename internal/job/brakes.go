package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/jobs"
)

// brakeSet is the brakes by kind. A kind that has none is absent.
type brakeSet = map[jobs.Kind]jobs.Brakes

// GetBrakes returns the brakes by kind.
func GetBrakes(ctx context.Context, c *control.Control) (brakeSet, error) {
	all, _, err := get[brakeSet](ctx, c, brakesKey)
	return all, err
}

// SetBrakes changes the brakes of one kind, or of every kind if kind is empty, and returns them all.
// Workers follow within two polls. change may be called more than once.
func SetBrakes(ctx context.Context, c *control.Control, kind jobs.Kind, change func(*jobs.Brakes)) (brakeSet, error) {
	return update(ctx, c, brakesKey, func(all *brakeSet) error {
		next, err := changed(*all, kind, change)
		for _, k := range jobs.Kinds() {
			b := next[k]
			err = cmp.Or(err, checkRate(b.Rate), checkCount("the number of workers", b.Workers, maxWorkers))
		}
		if err == nil {
			*all = next
		}
		return err
	})
}

// PreviewBrakes returns the brakes as [SetBrakes] would leave them, without checking their limits.
func PreviewBrakes(
	ctx context.Context, c *control.Control, kind jobs.Kind, change func(*jobs.Brakes),
) (brakeSet, error) {
	all, err := GetBrakes(ctx, c)
	if err != nil {
		return nil, err
	}
	return changed(all, kind, change)
}

func changed(all brakeSet, kind jobs.Kind, change func(*jobs.Brakes)) (brakeSet, error) {
	kinds := jobs.Kinds()
	if kind != "" && !slices.Contains(kinds, kind) {
		return nil, fmt.Errorf("%w: there is no job of kind %q: the kinds are %v", config.ErrInvalid, kind, kinds)
	}
	next := brakeSet{}
	for _, k := range kinds {
		b := all[k]
		if kind == "" || kind == k {
			change(&b)
		}
		if b != (jobs.Brakes{}) {
			next[k] = b
		}
	}
	return next, nil
}
