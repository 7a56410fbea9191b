package testbed

import (
	"github.com/btmigrate/btmigrate/cutover"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/control/log"
	"github.com/btmigrate/btmigrate/tenants"
)

// TryAdvance advances tenants, confirming stop-write, and returns the error.
func (b *Bed) TryAdvance(to tenants.Stage, names ...string) error {
	_, err := b.Driver().Advance(b.Ctx, cutover.Move{Tenants: names, To: to, Confirm: b.Config.Name})
	return err
}

// Advance advances tenants whose gates are open.
func (b *Bed) Advance(to tenants.Stage, names ...string) {
	b.T.Helper()
	b.Must(b.TryAdvance(to, names...))
}

// Rollback rolls tenants back.
func (b *Bed) Rollback(to tenants.Stage, names ...string) {
	b.T.Helper()
	_, err := b.Driver().Rollback(b.Ctx, cutover.Move{Tenants: names, To: to})
	b.Must(err)
}

// State reads the log.
func (b *Bed) State() *log.State {
	b.T.Helper()
	state, err := b.Control().State(b.Ctx)
	b.Must(err)
	return state
}

// Control returns the control table, always the same.
func (b *Bed) Control() *control.Control {
	b.T.Helper()
	if b.control == nil {
		cfg, err := b.Config.Resolved()
		b.Must(err)
		c, err := control.Open(b.Ctx, cfg)
		b.Must(err)
		b.control = c
		b.T.Cleanup(func() { _ = c.Close() })
	}
	return b.control
}

// Append appends an entry, past every gate and without waiting for anybody.
func (b *Bed) Append(entry log.Entry) *log.State {
	b.T.Helper()
	state, err := b.Control().Update(b.Ctx, func(*log.State) (*log.Entry, error) { return &entry, nil })
	b.Must(err)
	return state
}

// Force takes tenants that share a rung up to another, past every gate. It waits for the members at
// each step.
func (b *Bed) Force(to tenants.Rung, names ...string) {
	b.T.Helper()
	for rung := b.State().Rung(names[0]) + 1; rung <= to; rung++ {
		state := b.Append(log.Entry{Kind: log.KindMove, Tenants: names, To: rung})
		b.Must(b.Control().Await(b.Ctx, state.Seq, b.Config.Now()))
	}
}
