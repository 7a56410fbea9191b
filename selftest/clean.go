package selftest

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

const (
	removalTimeout = 3 * time.Minute
	removalsAtOnce = 4
)

var idSyntax = regexp.MustCompile(fmt.Sprintf(`^[a-z2-7]{%d}$`, idLength))

// Clean removes what the test with that ID left behind, as one that was killed does, and returns the
// ids of the tables that it removed. The test must no longer be running.
func Clean(ctx context.Context, opts Options, id string) (removed []string, err error) {
	if !idSyntax.MatchString(id) {
		return nil, fmt.Errorf("%w: %q is not a test's ID, which is the %d characters after %s in a table's name",
			config.ErrInvalid, id, idLength, TablePrefix)
	}
	opts.Only = nil
	t, err := newTest(opts, id)
	if err != nil {
		return nil, err
	}
	done := t.remove(ctx)
	return done.removed, done.err
}

// removal is what came of removing a test's tables.
type removal struct {
	removed, left []string
	err           error
}

// remove goes by the tables' names and not by a record of what was created, so it also finds a table
// whose creation seemed to fail.
func (t *Test) remove(ctx context.Context) (done removal) {
	ctx, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	ids := t.Tables()
	existed := make([]bool, len(ids))
	errs := make([]error, len(ids))
	var group errgroup.Group
	group.SetLimit(removalsAtOnce)
	for i, id := range ids {
		group.Go(func() error {
			existed[i], errs[i] = t.removeTable(ctx, id)
			return nil
		})
	}
	_ = group.Wait() // errs has every error
	for i, id := range ids {
		switch {
		case errs[i] != nil:
			done.left = append(done.left, id)
		case existed[i]:
			done.removed = append(done.removed, id)
		}
	}
	if err := cmp.Or(errs...); err != nil {
		done.err = fmt.Errorf("could not remove %d of the tables %s*: %w", len(done.left), t.name(""), err)
	}
	return done
}

func (t *Test) removeTable(ctx context.Context, id string) (existed bool, err error) {
	table, err := scratch.Open(ctx, t.base(), t.place(id))
	if err != nil {
		return false, err
	}
	defer table.Close()
	existed, err = table.Remove(ctx)
	return existed, cmp.Or(err, t.withdrawClaim(ctx, id))
}

// withdrawClaim takes back what init put in the claims table, if id is that of a source. The table
// itself stays, as another migration may be about to use it.
func (t *Test) withdrawClaim(ctx context.Context, id string) error {
	for _, l := range t.layouts() {
		if cfg := t.configure(l); cfg.Source.Table == id {
			return claim.Claims{Config: cfg}.Withdraw(ctx)
		}
	}
	return nil
}
