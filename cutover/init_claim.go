package cutover

import (
	"context"
	"errors"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/tenants"
)

// planClaim claims the source, or refuses one that another migration has claimed: that one's target may
// have taken writes and deletes which the source never saw.
func (s *site) planClaim(ctx context.Context) ([]action, error) {
	claims := claim.Claims{Config: s.cfg}
	own, other, err := claims.Check(ctx)
	switch {
	case err != nil:
		return nil, err
	case other != nil:
		return nil, s.taken(other)
	case own:
		return nil, nil
	}
	isNew := s.state == nil && s.marker == nil
	stake := func(ctx context.Context) error {
		other, err := claims.Stake(ctx)
		switch {
		case other != nil:
			return errors.Join(s.taken(other), err)
		case err == nil && isNew:
			return claims.FreeTarget(ctx)
		}
		return err
	}
	what := fmt.Sprintf("claim %s for this migration, in table %s", s.cfg.Source.Table, claim.TableID)
	return []action{{what: what, do: stake}}, nil
}

func (s *site) taken(other *claim.Claim) error {
	return &tenants.Refusal{
		Gate: "claim",
		Reason: fmt.Sprintf("%s may be out of date, as migration %q has moved its data, or is moving it, to %s",
			s.cfg.Source.Name(), other.Migration, text.Show(other.Target())),
		Next: "finish that migration and use its target as the source; or, if none of its tenants has reached stop-write, abandon it",
	}
}

func (s *site) checkClaim(ctx context.Context) Check {
	const name = "claim"
	own, other, err := claim.Claims{Config: s.cfg}.Check(ctx)
	switch {
	case other != nil:
		return found(name, Failed, "%v", s.taken(other))
	case err != nil:
		return found(name, Warning, "cannot tell whether another migration has the source: %v", err)
	case !own && s.state != nil:
		return found(name, Warning, "a second migration of the source would not be refused: run `migratectl init`")
	}
	return found(name, OK, "no other migration has the source")
}
