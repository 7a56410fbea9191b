package config

import (
	"cmp"
	"net"
	"os"
	"regexp"
	"strconv"
)

const (
	controlSuffix = "_control"
	journalSuffix = "_journal"
)

var (
	// idSyntax is Bigtable's rule for the ids of tables and app profiles.
	idSyntax = regexp.MustCompile(`^[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,49}$`)
	// parentSyntax is looser than the rules for projects and instances, as emulators take any name.
	parentSyntax = regexp.MustCompile(`^[_a-zA-Z0-9][-_.:a-zA-Z0-9]{0,99}$`)
)

const idRule = "1 to 50 letters, digits, '_', '-' and '.', not starting with '-' or '.'"

// Table says where a table is and how to reach it.
type Table struct {
	// Project is the id of the Google Cloud project.
	Project string `yaml:"project"`
	// Instance is the id of the Bigtable instance.
	Instance string `yaml:"instance"`
	// Table is the table's id.
	Table string `yaml:"table"`
	// AppProfile routes live traffic. Empty means the instance's default profile.
	AppProfile string `yaml:"app_profile"`
	// BatchAppProfile routes backfills and sweeps. It defaults to AppProfile.
	BatchAppProfile string `yaml:"batch_app_profile"`
	// Endpoint is the host:port of an emulator that holds the table.
	Endpoint string `yaml:"endpoint"`
}

// Name returns "projects/P/instances/I/tables/T".
func (t Table) Name() string { return t.InstanceName() + "/tables/" + t.Table }

// InstanceName returns "projects/P/instances/I".
func (t Table) InstanceName() string { return "projects/" + t.Project + "/instances/" + t.Instance }

// Emulator returns Endpoint, or else BIGTABLE_EMULATOR_HOST. It is "" for the real service.
func (t Table) Emulator() string { return cmp.Or(t.Endpoint, os.Getenv("BIGTABLE_EMULATOR_HOST")) }

// Journal returns the journal table, which lies beside the control table. It is <Name>_journal if
// the control table has its default id, and otherwise that table's id with "_journal" added.
func (c Config) Journal() Table {
	t := c.resolvedControl()
	if t.Table == c.Name+controlSuffix {
		t.Table = c.Name
	}
	t.Table += journalSuffix
	return t
}

func (c Config) resolvedControl() Table {
	t, source := c.Control, c.Source
	t.Project = cmp.Or(t.Project, source.Project)
	t.Instance = cmp.Or(t.Instance, source.Instance)
	t.Table = cmp.Or(t.Table, c.Name+controlSuffix)
	t.Endpoint = cmp.Or(t.Endpoint, source.Endpoint)
	if t.InstanceName() == source.InstanceName() { // an app profile belongs to its instance
		t.AppProfile = cmp.Or(t.AppProfile, source.AppProfile)
	}
	return t.resolved()
}

func (t Table) resolved() Table {
	t.BatchAppProfile = cmp.Or(t.BatchAppProfile, t.AppProfile)
	return t
}

func (t Table) validate(path string) error {
	const parentRule = "the bare id, in ASCII letters, digits and '-'"
	return cmp.Or(
		checkID(path+".project", t.Project, parentSyntax, parentRule),
		checkID(path+".instance", t.Instance, parentSyntax, parentRule),
		checkID(path+".table", t.Table, idSyntax, idRule),
		checkID(path+".app_profile", cmp.Or(t.AppProfile, "default"), idSyntax, idRule),
		checkID(path+".batch_app_profile", cmp.Or(t.BatchAppProfile, "default"), idSyntax, idRule),
		check(t.Endpoint == "" || isHostPort(t.Endpoint), path+".endpoint",
			"%.80q is not an emulator's host:port, such as 127.0.0.1:8086", t.Endpoint),
	)
}

func checkID(path, id string, syntax *regexp.Regexp, rule string) error {
	return cmp.Or(
		check(id != "", path, "is required"),
		check(syntax.MatchString(id), path, "%.80q is not valid: use %s", id, rule),
	)
}

func isHostPort(address string) bool {
	_, port, err := net.SplitHostPort(address)
	if err != nil {
		return false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

func (c Config) validateTables() error {
	journal := c.Journal()
	err := cmp.Or(
		checkID("name", c.Name, idSyntax, idRule),
		c.Source.validate("source"),
		c.Target.validate("target"),
		check(c.Control.Table != c.Name+controlSuffix || idSyntax.MatchString(c.Control.Table), "name",
			"is too long to name the table %q (50 characters at most): shorten it or set control.table", c.Control.Table),
		c.Control.validate("control"),
		check(idSyntax.MatchString(journal.Table), "control.table",
			"is too long to name the table %q (50 characters at most)", journal.Table),
	)
	if err != nil {
		return err
	}
	roles := map[string]string{journal.Name(): "journal"}
	for _, t := range []struct{ role, name string }{
		{"control", c.Control.Name()}, {"source", c.Source.Name()}, {"target", c.Target.Name()},
	} {
		if other, taken := roles[t.name]; taken {
			return problemf(t.role+".table", "%s is also the %s table; they must differ", t.name, other)
		}
		roles[t.name] = t.role
	}
	return nil
}
