package testbed

import "github.com/btmigrate/btmigrate/cutover"

// TryEvict evicts members, with confirmation, and returns the error.
func (b *Bed) TryEvict(ids ...string) error {
	return b.Driver().EvictMembers(b.Ctx, cutover.Eviction{IDs: ids, Confirm: b.Config.Name})
}
