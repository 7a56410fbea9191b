// Package selftest tries btmigrate on a Bigtable instance before any real table depends on it.
//
// On scratch tables it probes each thing that the code assumes of the service, takes a small table
// through a whole migration in each layout under checked traffic, and times what no emulator can.
// docs/selftest.md lists the checks.
package selftest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/option"
	"google.golang.org/grpc"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/selftest/internal/probe"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

// TablePrefix starts the id of every table that a test creates. The test's ID follows it.
const TablePrefix = scratch.Prefix

// idLength leaves room for the longest name of a table, and makes a clash as likely as one in 2^40.
const idLength = 8

// Options say where to test, and what.
type Options struct {
	Project, Instance string
	// AppProfile and BatchAppProfile are those that the migration will use, as in [config.Table].
	AppProfile, BatchAppProfile string
	// Endpoint is the host:port of an emulator. It defaults to BIGTABLE_EMULATOR_HOST.
	Endpoint string
	// Only, if not empty, names the checks to run, or their kinds.
	Only []string
	// Seed fixes the random requests.
	Seed uint64
	// OnResult is told of each result in turn, on the goroutine that called [Test.Run].
	OnResult func(Result)

	// Logger, ClientOptions and Dial are as in [config.Config].
	Logger        *slog.Logger
	ClientOptions []option.ClientOption
	Dial          func(context.Context, config.Table) (grpc.ClientConnInterface, error)
}

// Test is a selftest that is ready to run.
type Test struct {
	// id sets this test's tables apart from any other's.
	id     string
	opts   Options
	timing config.Timing
}

// emulatorTiming shortens the protocol's waits, as an emulator has neither a network nor a clock of
// its own. The write timeout still allows for a busy machine.
var emulatorTiming = config.Timing{
	Poll:         25 * time.Millisecond,
	Lease:        10 * time.Second,
	WriteTimeout: 2 * time.Second,
	Grace:        400 * time.Millisecond,
	MaxStale:     time.Hour,
}

// New checks the options and chooses the names of the tables. It contacts nothing. An error wraps
// [config.ErrInvalid].
func New(opts Options) (*Test, error) {
	return newTest(opts, strings.ToLower(rand.Text()[:idLength]))
}

func newTest(opts Options, id string) (*Test, error) {
	opts.BatchAppProfile = cmp.Or(opts.BatchAppProfile, opts.AppProfile)
	opts.Only = slices.Clone(opts.Only)
	t := &Test{id: id, opts: opts, timing: config.Default().Timing}
	if t.Emulated() {
		t.timing = emulatorTiming
	}
	if _, err := t.configure(layouts[0]).Resolved(); err != nil {
		// The configuration's keys start with the table that they are of, and the options have none.
		return nil, fmt.Errorf("%w: %s", config.ErrInvalid, after(err.Error(), "source."))
	}
	for _, name := range opts.Only {
		if !slices.ContainsFunc(Checks(), func(c Check) bool { return c.goesBy(name) }) {
			return nil, fmt.Errorf("%w: %q is neither a check nor a kind of check", config.ErrInvalid, name)
		}
	}
	return t, nil
}

func after(text, marker string) string {
	_, rest, found := strings.Cut(text, marker)
	if !found {
		return text
	}
	return rest
}

// ID returns what follows [TablePrefix] in the ids of the test's tables. [Clean] takes it.
func (t *Test) ID() string { return t.id }

// Emulated reports whether the instance is an emulator's.
func (t *Test) Emulated() bool { return t.place("").Emulator() != "" }

// SharedTable returns the id of the one other table that Run uses, or "". Every migration in the
// instance keeps a row there. Run creates the table if need be, and removes only its own rows.
func (t *Test) SharedTable() string {
	if len(t.layouts()) == 0 {
		return ""
	}
	return claim.TableID
}

// Tables returns the ids of the tables that Run creates and removes.
func (t *Test) Tables() []string {
	ids := probe.Tables(t.probeTable().Table, slices.Concat(t.probes(Assumption), t.probes(Measurement)))
	for _, l := range t.layouts() {
		cfg := t.configure(l)
		ids = append(ids, cfg.Source.Table, cfg.Target.Table, cfg.Control.Table, cfg.Journal().Table)
		ids = append(ids, t.referenceTable(l).Table)
	}
	return ids
}

// place returns where a table of the instance is.
func (t *Test) place(id string) config.Table {
	return config.Table{
		Project: t.opts.Project, Instance: t.opts.Instance, Table: id,
		AppProfile: t.opts.AppProfile, BatchAppProfile: t.opts.BatchAppProfile, Endpoint: t.opts.Endpoint,
	}
}

func (t *Test) name(suffix string) string { return TablePrefix + t.id + "_" + suffix }

func (t *Test) probeTable() config.Table { return t.place(t.name("probes")) }

func (t *Test) referenceTable(l layout) config.Table { return t.place(t.name(l.name + "_reference")) }

// base returns a configuration that says how to connect, and names no table.
func (t *Test) base() config.Config {
	cfg := config.Default()
	cfg.Timing = t.timing
	cfg.Service = "selftest"
	cfg.Logger = t.opts.Logger
	cfg.ClientOptions = t.opts.ClientOptions
	cfg.Dial = t.opts.Dial
	return cfg
}
