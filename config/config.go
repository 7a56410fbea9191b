// Package config describes a migration, as read from migration.yaml or written in Go.
//
// docs/configuration.md is the reference for every key.
package config

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/api/option"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/internal/bigtable/exclude"
	"github.com/btmigrate/btmigrate/metrics"
)

// Config describes one migration. In a Config written as a literal, each zero field stands for its
// default. One that comes from [Default], [Load], [Parse] or [Config.Resolved] has its defaults in
// place, so a zero put into it, such as no soak time, is meant.
type Config struct {
	// Name identifies the migration, and names its control and journal tables.
	Name string `yaml:"name"`
	// Source is the table that the application uses.
	Source Table `yaml:"source"`
	// Target is the table that it moves to.
	Target Table `yaml:"target"`
	// Control holds the migration's state. By default it is <name>_control beside the source.
	Control Table `yaml:"control"`
	// ReadProfiles says, by a caller's app profile, through which profiles its reads go once a tenant has
	// left pending. By default they keep the caller's, except to a target in another instance.
	ReadProfiles map[string]ReadProfile `yaml:"read_profiles"`
	// Key is the template of the source's row keys, such as "{tenant}#{user}#{period}".
	Key string `yaml:"key"`
	// Layout says how rows are stored in the target.
	Layout Layout `yaml:"layout"`
	// Shapes takes the place of Key and Layout in a table with several kinds of row. A row has the first that it fits.
	Shapes []Shape `yaml:"shapes"`
	// Tenant gives the tenant of keys that hold none: a hash of their fields, such as "{hash(user)%100}", or a
	// registered function of them, such as "{account(id)}".
	Tenant string `yaml:"tenant"`
	// Exclude lists the data that is left out of the target.
	Exclude Exclude `yaml:"exclude"`
	// Rename gives families other names in the target.
	Rename Rename `yaml:"rename"`
	// Timing holds the protocol's intervals and deadlines.
	Timing Timing `yaml:"timing"`
	// Gates holds the thresholds for moving a tenant up.
	Gates Gates `yaml:"gates"`
	// Shadow says how many reads are compared with the other table.
	Shadow Shadow `yaml:"shadow"`
	// Guard holds the bounds past which a tenant is rolled back.
	Guard Guard `yaml:"guard"`
	// Rollout declares the order in which tenants move.
	Rollout Rollout `yaml:"rollout"`
	// Monitoring bounds what metrics cost.
	Monitoring Monitoring `yaml:"monitoring"`
	// Finished makes a proxy a translator for a migration that has ended. It then needs neither the
	// source nor the control table; Source still names the table that the application asks for.
	Finished bool `yaml:"finished"`

	// Service and Version identify this process among the members. They default to DD_SERVICE, or
	// else the program's name, and DD_VERSION.
	Service string `yaml:"-"`
	Version string `yaml:"-"`
	// File, if set, is given with -f in the migratectl commands that messages suggest.
	File string `yaml:"-"`
	// Logger and Metrics discard everything by default.
	Logger  *slog.Logger `yaml:"-"`
	Metrics metrics.Sink `yaml:"-"`
	// ClientOptions are used to dial the real service, for instance to give credentials.
	ClientOptions []option.ClientOption `yaml:"-"`
	// Dial, if set, replaces dialling. The caller owns the connections that it returns.
	Dial func(ctx context.Context, t Table) (grpc.ClientConnInterface, error) `yaml:"-"`
	// Now is the clock that stamps intents, heartbeats and log entries. It defaults to time.Now.
	Now func() time.Time `yaml:"-"`

	liveTiming func() Timing // see [Config.LiveTiming]
	defaulted  bool          // a zero in Timing, Gates, Shadow, Guard or Monitoring is meant
}

// Layout says how source rows are stored in the target.
type Layout struct {
	// Kind is "copy" (the default), "pack" or the name of a registered layout.
	Kind string `yaml:"kind"`
	// Key is the template of the target's row keys. It defaults to the source's, except for pack.
	Key string `yaml:"key"`
	// Options are passed to the layout.
	Options map[string]string `yaml:"options"`
}

// Exclude lists the data that is left out of the target.
type Exclude struct {
	// Families are left out whole.
	Families []string `yaml:"families"`
	// Columns are written as "family:qualifier".
	Columns []string `yaml:"columns"`
	// Keys are templates of the rows to leave out, such as "{tenant}#tmp#{rest}".
	Keys []string `yaml:"keys"`
	// Before leaves out the cells that are stamped earlier.
	Before time.Time `yaml:"before"`
}

// Spec returns e as btmigrate's other packages take it.
func (e Exclude) Spec() exclude.Spec { return exclude.Spec(e) }

// Gates holds the thresholds for moving a tenant up.
type Gates struct {
	// Soak is the time in verify before switch-read.
	Soak time.Duration `yaml:"soak"`
	// FinalSoak is the time in switch-read before stop-write.
	FinalSoak time.Duration `yaml:"final_soak"`
	// MinMatchRate is the share of shadow reads that must match, from 0 to 1.
	MinMatchRate float64 `yaml:"min_match_rate"`
	// MaxLatencyRatio bounds the target's p95 read latency over the source's.
	MaxLatencyRatio float64 `yaml:"max_latency_ratio"`
	// Services must each have a live proxy.
	Services []string `yaml:"services"`
}

// Shadow configures the reads that are repeated on the other table and compared.
type Shadow struct {
	// Sample is the share of reads compared, from 0 to 1.
	Sample float64 `yaml:"sample"`
}

// Monitoring bounds what metrics cost.
type Monitoring struct {
	// TenantSeries is about the most time series that name a tenant, over all proxies together.
	TenantSeries int `yaml:"tenant_series"`
}

// Guard holds the bounds past which a tenant is rolled back from switch-read.
type Guard struct {
	// Window is the recent period that is judged.
	Window time.Duration `yaml:"window"`
	// MaxErrorRate is the share of calls to the target that may fail, from 0 to 1.
	MaxErrorRate float64 `yaml:"max_error_rate"`
	// MaxMismatches is how many shadow reads may differ.
	MaxMismatches int `yaml:"max_mismatches"`
	// MaxLatencyRatio is like the gate of that name. Zero always means twice the gate's.
	MaxLatencyRatio float64 `yaml:"max_latency_ratio"`
	// MinRequests is how many requests a window needs before its rates count.
	MinRequests int `yaml:"min_requests"`
}
