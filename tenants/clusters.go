package tenants

// Table names one of a migration's tables. The journal goes with the control table.
type Table string

// The tables.
const (
	SourceTable  Table = "source"
	TargetTable  Table = "target"
	ControlTable Table = "control"
)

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
type Routes map[Table]Route

// ProfileUse is an app profile that a member sends requests through.
type ProfileUse struct {
	Table   Table  `json:"table"`
	Profile string `json:"profile"`
	// Caller is set if it carries only the reads of callers that ask for that profile. Writes then says
	// whether such a caller has also written.
	Caller string `json:"caller,omitempty"`
	Writes bool   `json:"writes,omitempty"`
}
