package command

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/cli/internal/proxy"
	"github.com/btmigrate/btmigrate/emulator"
)

func emulatorCommand(a *app) *cobra.Command {
	var opts emulator.Options
	cmd := &cobra.Command{
		Use:   "emulator",
		Short: "Run an in-memory Bigtable",
		Long: `Run an in-memory Bigtable until interrupted, and print its address. It has no authentication,
so it listens on loopback only. Port 0 picks a free port.`,
		Example: "  migratectl emulator --listen 127.0.0.1:8086 &\n  export BIGTABLE_EMULATOR_HOST=127.0.0.1:8086",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			server, err := emulator.Start(opts)
			if err != nil {
				return process.ListenError(err)
			}
			defer server.Close()
			err = a.print(proxy.Serving{Address: server.Addr()}, func(w io.Writer) {
				fmt.Fprintln(w, "Emulator listening on", server.Addr())
			})
			if err == nil {
				<-cmd.Context().Done()
			}
			return err
		},
	}
	cmd.Flags().StringVar(&opts.Listen, "listen", "127.0.0.1:8086", "loopback `ADDR` to listen on")
	return cmd
}
