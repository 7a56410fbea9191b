package log

import "github.com/btmigrate/btmigrate/tenants"

// Route is an app profile, and the cluster that answers it. An empty Cluster is not known.
type Route struct {
	Profile string `json:"profile,omitempty"`
	Cluster string `json:"cluster,omitempty"`
}

// Differs reports whether a cluster is known not to be r's.
func (r Route) Differs(cluster string) bool {
	return cluster != r.Cluster && cluster != "" && r.Cluster != ""
}

// Routes says in which cluster each table is reached. Tokens, seals and leases exclude nothing between
// two clusters, so all members must use the same.
type Routes map[tenants.Table]Route
