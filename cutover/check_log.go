package cutover

import (
	"context"
	"errors"
	"time"

	"github.com/btmigrate/btmigrate/internal/control"
)

// targetPatience is short, as a rollback must not wait for a target that is down.
const targetPatience = time.Second

// checkLog returns an error if the target shows the control table to be out of date, such as after a
// restore from a backup. It does without the word of a target that does not answer at once.
func (d *Driver) checkLog(ctx context.Context) error {
	prompt, cancel := context.WithTimeout(ctx, targetPatience)
	defer cancel()
	marker, _ := d.m.Pairing.ReadMarker(prompt, d.m.Tables.Target) // a step up reports a target that cannot be read
	if marker == nil {
		return nil
	}
	_, err := d.m.Pairing.Check(ctx, marker)
	if errors.Is(err, control.ErrOldLog) {
		return err
	}
	return nil
}
