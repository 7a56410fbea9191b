package cutover

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// planRebuild starts the log afresh from the target, whose marker shows that the control table is lost
// or out of date.
func (s *site) planRebuild() ([]action, error) {
	identity, _, err := control.Identify(s.cfg)
	if err != nil {
		return nil, err
	}
	target, marked := s.cfg.Target.Name(), s.marker.Identity
	if err := marked.Agree(identity); err != nil {
		return nil, refusePairing("correct the configuration; a new migration needs a new target",
			"the target %s belongs to migration %q (id %s): %v", target, marked.Name, marked.ID, err)
	}
	if !s.marker.Complete() {
		return nil, refusePairing("correct the configuration, or bring back the control table with its whole log",
			"the target %s belongs to migration %q (id %s), whose log %s lacks; it was never upgraded, so the target cannot rebuild it",
			target, marked.Name, marked.ID, s.cfg.Control.Name())
	}
	if s.marker.Control != s.cfg.Control.Name() {
		return nil, refusePairing("name that table as `control`; if it is lost, init rebuilds it under that name",
			"the target %s belongs to migration %q (id %s), whose control table is %s, not %s",
			target, marked.Name, marked.ID, s.marker.Control, s.cfg.Control.Name())
	}
	const what = "rebuild the control table, which is lost or out of date, from the target: " +
		"tenants past switch-read keep their place, and the others return to pending"
	return []action{{what: what, do: s.rebuild, partial: true}}, nil
}

func (s *site) rebuild(ctx context.Context) error {
	err := s.control.Rebuild(ctx, func(ctx context.Context) (control.Stamp, log.Snapshot, error) {
		marker, snapshot, err := s.m.Pairing.ReadSnapshot(ctx)
		if err == nil && (snapshot == nil || marker.Identity != s.marker.Identity) {
			err = fmt.Errorf("the marker of %s changed during the rebuild", s.cfg.Target.Name())
		}
		if err != nil {
			return control.Stamp{}, log.Snapshot{}, err
		}
		return marker.Log, *snapshot, nil
	})
	if err != nil {
		return err
	}
	state, err := s.State(ctx)
	if err != nil || state.Finished() {
		return err
	}
	return s.m.Pairing.Record(ctx)
}
