package writer

// worthTrying tells the writes whose intents should be offered to the target from those of tenants that it keeps
// failing, which would only hold up the others' call.
func (b *batch) worthTrying(writes []*Request) (trying, spared []*Request) {
	wr := b.writer
	if len(writes) == 1 && wr.health.WorthTrying(wr.cfg.LiveTiming(), writes[0].owner.Tenant) {
		return writes, nil
	}
	if len(writes) <= 1 {
		return nil, writes
	}
	worth := map[string]bool{}
	for _, w := range writes {
		tenant := w.owner.Tenant
		if _, asked := worth[tenant]; !asked {
			worth[tenant] = wr.health.WorthTrying(wr.cfg.LiveTiming(), tenant)
		}
		if worth[tenant] {
			trying = append(trying, w)
		} else {
			spared = append(spared, w)
		}
	}
	return trying, spared
}

// noteHealth records one call that placed the intents of writes. It has served each tenant of which it took any.
func (b *batch) noteHealth(writes []*Request) {
	health := b.writer.health
	served := map[string]bool{}
	for _, w := range writes {
		served[w.owner.Tenant] = served[w.owner.Tenant] || w.Result.Err == nil
	}
	var failed []string
	for tenant, ok := range served {
		if ok {
			health.Served(tenant)
		} else {
			failed = append(failed, tenant)
		}
	}
	if len(failed) > 0 {
		health.Failed(failed...)
	}
}
