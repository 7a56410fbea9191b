// Package probe tries, on scratch tables, each thing that btmigrate assumes of Bigtable, and
// times what no emulator can. A probe that passes has found no counterexample, and proves no more.
package probe

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/bigtable/bt"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

// Probe is one experiment.
type Probe struct {
	Name string
	// About says what must hold, or what is measured.
	About string
	run   func(*trial)
}

// Assumptions returns the probes that can fail, in the order to run them.
func Assumptions() []Probe {
	return []Probe{
		{"one-cluster", "one cluster answers every call, and says so", oneCluster},
		{"read-your-writes", "a write is seen at once, through both app profiles", readYourWrites},
		{"conditional-writes", "of writers that race on a token, exactly one wins", conditionalWrites},
		{"seal-or-intent", "conditional writes on different columns of a row exclude each other", sealOrIntent},
		{"increments", "increments that race are all counted", increments},
		{"whole-row-reads", "a read never sees part of a write", wholeRowReads},
		{"mutation-order", "a write's mutations apply in order", mutationOrder},
		{"all-or-nothing", "a write with one bad mutation changes nothing", allOrNothing},
		{"bulk-entries", "each entry of a bulk write has its own true status", bulkEntries},
		{"definite-codes", "a bad write gets a code that is taken as definite, and is not applied", definiteCodes},
		{"late-writes", "a write that timed out does not land after the grace period", lateWrites},
		{"write-after-delete", "a delete does not mask a later write with an older timestamp", writeAfterDelete},
		{"range-deletes", "a delete's time range includes its start and not its end", rangeDeletes},
		{"empty-rows", "a row without cells does not exist", emptyRows},
		{"timestamp-zero", "a cell at timestamp 0 keeps it, and has one version", timestampZero},
		{microsProbe, "a table of microsecond timestamps keeps them", microseconds},
		{"aggregate-copy", "a delete and a merge copy an aggregate, however often repeated", aggregateCopy},
		{"filters", "the protocol's filters select the same cells in reads and in predicates", filters},
		{"filter-limits", "a filter may be as deep and as large as documented", filterLimits},
		{"request-limits", "keys, lists of keys and lists of mutations may be as long as documented", requestLimits},
		{"large-cells", "a cell larger than gRPC's default message comes back whole", largeCells},
		{"scan-order", "scans keep to byte order, bounds and limits", scanOrder},
		{"reverse-scans", "reversed scans do too", reverseScans},
		{"heartbeats", "a scan's heartbeat never passes a row that is still to come", heartbeats},
		{"row-sample", "the sample filter passes about its share of rows", rowSample},
		{"split-points", "SampleRowKeys gives keys and offsets in order", splitPoints},
		{"family-order", "families come in one order, which decides cell limits and offsets", familyOrder},
		{"new-families", "a family comes after those that were created before it", newFamilies},
		{"schema-changes", "a GC rule reads back as set, and a dropped family takes its cells", schemaChanges},
		{"deletion-protection", "a protected table can be neither deleted nor lose a family", deletionProtection},
		{"consistency-token", "a consistency token is issued, and comes true", consistencyToken},
		{"request-stats", "a read returns its statistics when asked", requestStats},
		{"clock", "Bigtable's clock is within the grace period of this machine's", clock},
	}
}

// Measurements returns the probes that time requests.
func Measurements() []Probe {
	return []Probe{
		{"write-latency", "conditional against plain writes", writeLatency},
		{"hot-row", "a row's reads before and after thousands of intents", hotRow},
	}
}

// Outcome is what came of a probe.
type Outcome struct {
	// Err says how the assumption was broken, or why it could not be tried.
	Err error
	// Warning is something amiss that does not break the assumption.
	Warning string
	// Note is what was seen, if there is more to say than that the assumption held.
	Note    string
	Timings []Timing
}

// The families of the table.
const (
	dataFamily  = "d"
	otherFamily = "dd" // a regex for dataFamily must not match it
	metaFamily  = "_btm"
	sumFamily   = "sum"
	maxFamily   = "max"
)

// splits are the table's initial split points. Scans cross the second.
var splits = []string{"m", "scan-order#b"}

// timeout bounds one probe.
const timeout = 2 * time.Minute

// Site is the table that probes run on, one at a time and each once.
type Site struct {
	cfg     config.Config
	scratch *scratch.Table
	conn    bt.Conn
	// table is reached through the app profile for live traffic, and batch through that for jobs.
	table, batch *bt.Table
}

// Tables returns the ids of the tables that probes need, given that of the site's.
func Tables(id string, probes []Probe) (ids []string) {
	if len(probes) > 0 {
		ids = append(ids, id)
	}
	if slices.ContainsFunc(probes, func(p Probe) bool { return p.Name == microsProbe }) {
		ids = append(ids, id+microsSuffix)
	}
	return ids
}

// Open creates the table. The caller must close the site, and remove the [Tables] even after an error.
func Open(ctx context.Context, cfg config.Config, place config.Table) (*Site, error) {
	table, err := scratch.Open(ctx, cfg, place)
	if err != nil {
		return nil, err
	}
	families := scratch.Plain(otherFamily, dataFamily, metaFamily)
	families = append(families, scratch.Sum(sumFamily), scratch.Max(maxFamily))
	if err := table.Create(ctx, families, splits...); err != nil {
		return nil, errors.Join(err, table.Close())
	}
	conn, err := bt.Dial(ctx, cfg, place, bt.Data)
	if err != nil {
		return nil, errors.Join(err, table.Close())
	}
	return &Site{
		cfg:     cfg,
		scratch: table,
		conn:    conn,
		table:   bt.NewTable(conn, place.Name(), place.AppProfile),
		batch:   bt.NewTable(conn, place.Name(), place.BatchAppProfile),
	}, nil
}

// Close hangs up.
func (s *Site) Close() error { return errors.Join(s.conn.Close(), s.scratch.Close()) }

// Run runs a probe, on rows that no other uses.
func (s *Site) Run(ctx context.Context, p Probe) Outcome {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	t := &trial{Site: s, ctx: ctx, stop: cancel, prefix: p.Name + "#"}
	p.run(t)
	return t.outcome
}
