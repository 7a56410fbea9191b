package observe

// OwnerOf returns whom a request for one source row concerns.
func (o *Observer) OwnerOf(key string) Owner {
	tenant, fits := o.tenants.Of(key)
	return Owner{Tenant: tenant, Single: fits}
}
