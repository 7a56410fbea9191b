package command

import (
	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/proxy"
)

func proxyCommand(a *app) *cobra.Command {
	return proxy.Command("proxy", "migratectl proxy", func() (proxy.Program, error) {
		return proxy.Program{Files: a.files, Log: a.log, Print: a.print, Configure: a.env.Configure}, nil
	})
}
