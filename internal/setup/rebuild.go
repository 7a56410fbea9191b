package setup

import (
	"context"
	"fmt"

	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// rebuildActions starts the log afresh from the target, whose marker shows that the control table is lost
// or out of date.
func (lt *liveTables) rebuildActions() ([]action, error) {
	identity, _, err := control.Identify(lt.cfg)
	if err != nil {
		return nil, err
	}
	target, marked := lt.cfg.Target.Name(), lt.marker.Identity
	if err := marked.Agree(identity); err != nil {
		return nil, refusePairing("correct the configuration; a new migration needs a new target",
			"the target %s belongs to migration %q (id %s): %v", target, marked.Name, marked.ID, err)
	}
	if !lt.marker.Complete() {
		return nil, refusePairing("correct the configuration, or bring back the control table with its whole log",
			"the target %s belongs to migration %q (id %s), whose log %s lacks; it was never upgraded, "+
				"so the target cannot rebuild it",
			target, marked.Name, marked.ID, lt.cfg.Control.Name())
	}
	if lt.marker.Control != lt.cfg.Control.Name() {
		return nil, refusePairing("name that table as `control`; if it is lost, init rebuilds it under that name",
			"the target %s belongs to migration %q (id %s), whose control table is %s, not %s",
			target, marked.Name, marked.ID, lt.marker.Control, lt.cfg.Control.Name())
	}
	const what = "rebuild the control table, which is lost or out of date, from the target: " +
		"tenants past switch-read keep their place, and the others return to pending"
	return []action{{what: what, do: lt.rebuild, partial: true}}, nil
}

func (lt *liveTables) rebuild(ctx context.Context) error {
	err := lt.control.Rebuild(ctx, func(ctx context.Context) (control.Stamp, log.Snapshot, error) {
		marker, snapshot, err := lt.m.Pairing.ReadSnapshot(ctx)
		if err == nil && (snapshot == nil || marker.Identity != lt.marker.Identity) {
			err = fmt.Errorf("the marker of %s changed during the rebuild", lt.cfg.Target.Name())
		}
		if err != nil {
			return control.Stamp{}, log.Snapshot{}, err
		}
		return marker.Log, *snapshot, nil
	})
	if err != nil {
		return err
	}
	state, err := lt.control.State(ctx)
	if err != nil || state.Finished() {
		return err
	}
	return lt.m.Pairing.Record(ctx)
}
