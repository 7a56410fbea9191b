package command

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/tenants"
)

// addEncoding gives a command whose arguments are tenants the flag --encoding. They are decoded before it runs.
func (a *app) addEncoding(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(&a.encoding), "encoding", string(text.Plain),
		"`ENCODING` of the tenants' names: text, hex, base64 or percent")
	completeWith(cmd, "encoding", text.Encodings()...)
}

// decodeTenants returns the tenants that were written so.
func (a *app) decodeTenants(written []string) ([]string, error) {
	names, err := a.encoding.DecodeTenants(written)
	if err != nil {
		return nil, usagef("--encoding: %w", err)
	}
	return names, nil
}

// decodeLists is decodeTenants for values that may each list several, with commas between.
func (a *app) decodeLists(values []string) ([]string, error) {
	var written []string
	for _, value := range values {
		written = append(written, strings.Split(value, ",")...)
	}
	return a.decodeTenants(written)
}

// refuseEncoded refuses a name that no key can hold as it is written, but one can once it is decoded.
func (a *app) refuseEncoded(cfg config.Config, names ...[]string) error {
	resolver, err := tenants.ResolverOf(cfg)
	if err != nil || !a.encoding.IsPlain() {
		return err
	}
	for _, name := range slices.Concat(names...) {
		misfit := resolver.Check(name)
		if misfit == nil {
			continue
		}
		for _, encoding := range []text.Encoding{text.Hex, text.Base64} {
			if decoded, err := encoding.Decode(name); err == nil && resolver.Check(decoded) == nil {
				return usagef("%w; if the name is written in %s, add --encoding %[2]s", misfit, encoding)
			}
		}
	}
	return nil
}
