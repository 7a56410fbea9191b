package cutover

import "context"

// mayStepUp is [Driver.MayStepUp], but looks whether init has recorded the timings since the log was last read.
func (d *Driver) mayStepUp(ctx context.Context) error {
	if d.control.MayStepUp() == nil {
		return nil
	}
	if _, err := d.control.State(ctx); err != nil {
		return err
	}
	return d.control.MayStepUp()
}
