package tenants

// Gate names the gate or rule behind a [Refusal].
type Gate string

// The gates of the ladder. A move can override only GateSoak, GateMatchRate and GateLatency.
const (
	GateHold      = "hold"       // the tenant is not held, skipped or rolled back
	GateDoctor    = "doctor"     // no check of doctor's fails
	GateTables    = "tables"     // the live tables agree with the log
	GateBackfill  = "backfill"   // a backfill is complete
	GateMembers   = "members"    // every member has acknowledged the step before
	GateProxy     = "proxy"      // a proxy is live, and one in each required service
	GateServices  = "services"   // a proxy is live in each required service
	GateSweep     = "sweep"      // a sweep has proven the tenant
	GateEvidence  = "evidence"   // every proxy has published its findings
	GateServable  = "servable"   // the layout can serve every request that was seen
	GateStuck     = "stuck"      // no row was seen that cannot be copied
	GateSoak      = "soak"       // the tenant has been long enough in its stage
	GateMatchRate = "match-rate" // enough shadow reads match
	GateLatency   = "latency"    // the target is fast enough
	GateJournal   = "journal"    // no row awaits repair
	GateSample    = "sample"     // a sample of rows shows no difference
)

// The rules that a program may want to tell apart. Rarer ones, such as those of init, have no constant.
const (
	GateStage   = "stage"   // the tenant is at the wrong stage for this
	GateConfirm = "confirm" // it cannot be undone, and needs the migration's name
	GateClosed  = "closed"  // the migration is being finished
	GateStopped = "stopped" // the migration is being amended, or was aborted
	GateGuard   = "guard"   // the guard has rolled tenants back
)
