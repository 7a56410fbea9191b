package command

import (
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/catalog"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// tenantsFile is the flags --tenants-file and --tenants-column.
type tenantsFile struct{ path, column string }

func (f *tenantsFile) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.path, "tenants-file", "", "take the tenants from `FILE`: one a line, CSV or JSON; - is stdin")
	flags.StringVar(&f.column, "tenants-column", "",
		"heading or number of the file's `COLUMN` of tenants, if it is unclear")
}

// read returns no names if no file was given.
func (f *tenantsFile) read(a *app) ([]string, error) {
	if f.path == "" && f.column != "" {
		return nil, usagef("--tenants-column needs --tenants-file")
	}
	if f.path == "" {
		return nil, nil
	}
	names, heading, err := catalog.ReadFile(f.path, a.env.Stdin, f.column)
	if err != nil {
		return nil, usagef("--tenants-file: %w", err)
	}
	if heading != "" {
		a.notef("Read %s from the column headed %s.", text.Count(len(names), "tenant"), text.Show(heading))
	}
	return a.decodeTenants(names)
}
