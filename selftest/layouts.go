package selftest

import (
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/testing/conformance"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

// layout is one of the migrations.
type layout struct {
	name string
	spec config.Layout
	// aggregates says that the layout can carry aggregate families.
	aggregates bool
}

var layouts = []layout{
	{"copy", config.Layout{Kind: "copy"}, true},
	{"salted", config.Layout{Kind: "copy", Key: "{hash(user)%4}#" + conformance.Key}, true},
	{"pack", config.Layout{Kind: "pack", Key: "{tenant}#{user}#"}, false},
}

func (l layout) migrationCheck() Check {
	return Check{Migration, "migration-" + l.name, "rows stay linearizable from init to finish, with a rollback"}
}

func (l layout) conformanceCheck() Check {
	return Check{Conformance, "conformance-" + l.name, "random requests get a plain table's answers at every stage"}
}

// families returns those of the source and the reference table. They are not in the order of their
// names, so a target that lacks the source's order answers cell limits differently.
func (l layout) families() []scratch.Family {
	families := scratch.Plain(conformance.PlainFamilies()...)
	if l.aggregates {
		families = append(families, scratch.Sum(conformance.SumFamily), scratch.Max(conformance.MaxFamily))
	}
	return families
}

// configure returns the migration to a layout.
func (t *Test) configure(l layout) config.Config {
	cfg := t.base()
	cfg.Name = t.name(l.name)
	cfg.Source = t.place(cfg.Name + "_source")
	cfg.Target = t.place(cfg.Name + "_target")
	cfg.Control = t.place(cfg.Name + "_control")
	cfg.Key = conformance.Key
	cfg.Layout = l.spec
	cfg.Shadow.Sample = 1
	// A few requests on tables that are minutes old say nothing of latency, and there is no time to soak.
	cfg.Gates.MaxLatencyRatio = 1e6
	cfg.Gates.Soak = 0
	cfg.Gates.FinalSoak = 0
	return cfg
}
