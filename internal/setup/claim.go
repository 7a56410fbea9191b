package setup

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/status"
	"github.com/btmigrate/btmigrate/tenants"
)

// claimActions claims the source, or refuses one that another migration has claimed: that one's target may
// have taken writes and deletes which the source never saw.
func (lt *liveTables) claimActions(ctx context.Context) ([]action, error) {
	claims := lt.claims()
	own, other, err := claims.Check(ctx)
	switch {
	case err != nil:
		return nil, err
	case other != nil:
		return nil, lt.taken(other)
	case own:
		return nil, nil
	}
	isNew := (lt.state == nil || lt.state.Amending) && lt.marker == nil
	stake := func(ctx context.Context) error {
		other, err := claims.Stake(ctx)
		switch {
		case other != nil:
			return errors.Join(lt.taken(other), err)
		case err == nil && isNew:
			return claims.FreeTarget(ctx)
		}
		return err
	}
	what := fmt.Sprintf("claim %s for this migration, in table %s", lt.cfg.Source.Table, claim.TableID)
	return []action{{what: what, do: stake}}, nil
}

// claims counts the claim for a target that an amendment gives up as this migration's.
func (lt *liveTables) claims() claim.Claims {
	claims := claim.Claims{Config: lt.cfg}
	switch {
	case lt.state == nil:
	case lt.state.Leftover != nil:
		claims.Former = lt.state.Leftover.Table
	case !lt.state.Stopped():
		claims.Former = lt.state.Identity.Target
	}
	return claims
}

// claimedTarget reads the table for which a migration of this name has claimed the source, if that is not old. It
// returns nil otherwise.
func (mgr *Manager) claimedTarget(ctx context.Context, old *oldTarget) (*oldTarget, error) {
	claims := claim.Claims{Config: mgr.cfg}
	claims.Config.Target = old.place
	_, other, err := claims.Check(ctx)
	if err != nil || other == nil || other.Migration != mgr.cfg.Name {
		return nil, err
	}
	return mgr.readLeftover(ctx, log.Leftover{Table: other.Target()})
}

// checkClaimedTarget fails if the log is from before an amendment of the target. The table that such a log names
// has been cleared, so only the claim leads to the marker that shows it up.
func (mgr *Manager) checkClaimedTarget(ctx context.Context, old *oldTarget, state *log.State) error {
	later, err := mgr.claimedTarget(ctx, old)
	switch {
	case err != nil || later == nil:
		return err
	case later.marker == nil && !state.Aborted:
		return later.refuseIfFinished()
	case later.marker == nil || later.marker.Identity.ID != state.Identity.ID:
		return nil
	}
	mgr.control.Expect(later.marker.Log)
	_, err = mgr.control.State(ctx)
	return err
}

func (lt *liveTables) taken(other *claim.Claim) error {
	return &tenants.Refusal{
		Gate: "claim",
		Reason: fmt.Sprintf("%s may be out of date, as migration %q has moved its data, or is moving it, to %s",
			lt.cfg.Source.Name(), other.Migration, text.Show(other.Target())),
		Next: "finish that migration and use its target as the source; " +
			"or, if none of its tenants has reached stop-write, abort it",
	}
}

func (lt *liveTables) checkClaim(ctx context.Context) status.Check {
	const name = "claim"
	own, other, err := lt.claims().Check(ctx)
	switch {
	case other != nil:
		return failed(name, "%v", lt.taken(other))
	case err != nil:
		return warned(name, "cannot tell whether another migration has the source: %v", err)
	case !own && lt.state != nil:
		return warned(name, "a second migration of the source would not be refused: run `%s`",
			suggest.Init.Line(lt.cfg))
	}
	return passed(name, "no other migration has the source")
}
