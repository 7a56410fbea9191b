// Package suggest composes the migratectl commands that messages tell an operator to run.
package suggest

import (
	"slices"
	"strings"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/base/text"
)

// Verb is one of migratectl's commands.
type Verb string

// The commands that take a migration's file.
const (
	Abort    Verb = "abort"
	Advance  Verb = "advance"
	Backfill Verb = "backfill"
	Doctor   Verb = "doctor"
	Finish   Verb = "finish"
	Guard    Verb = "guard"
	History  Verb = "history"
	Hold     Verb = "hold"
	Init     Verb = "init"
	Inspect  Verb = "inspect"
	Members  Verb = "members"
	Pause    Verb = "pause"
	Plan     Verb = "plan"
	Proxy    Verb = "proxy"
	Release  Verb = "release"
	Report   Verb = "report"
	Reset    Verb = "reset"
	Resume   Verb = "resume"
	Rollback Verb = "rollback"
	Rollout  Verb = "rollout"
	Schema   Verb = "schema"
	Skip     Verb = "skip"
	Status   Verb = "status"
	Tenants  Verb = "tenants"
	Throttle Verb = "throttle"
	Unskip   Verb = "unskip"
	Verify   Verb = "verify"
	Wait     Verb = "wait"
	Evict    Verb = "members evict"
)

// mostTenants is how many names fit a line. A placeholder stands for more.
const mostTenants = 10

// Line returns a command line that names no tenant, and can be pasted as it is.
func (v Verb) Line(cfg config.Config, flags ...string) string { return v.For(cfg, nil, flags...) }

// For returns a command line about tenants, which can be pasted as it is.
func (v Verb) For(cfg config.Config, tenants []string, flags ...string) string {
	words := []string{"migratectl"}
	if cfg.File != "" {
		words = append(words, "-f", text.Arg(cfg.File))
	}
	words = append(words, string(v))
	if v != Evict && len(tenants) <= mostTenants && slices.ContainsFunc(tenants, text.IsBinary) {
		words = append(words, "--encoding", string(text.Hex))
		tenants = slices.Clone(tenants)
		for i, tenant := range tenants {
			tenants[i] = text.Hex.EncodeTenant(tenant)
		}
	}
	if slices.ContainsFunc(tenants, func(t string) bool { return strings.HasPrefix(t, "-") }) {
		words = slices.Concat(words, flags, []string{"--"})
		flags = nil
	}
	if len(tenants) > mostTenants {
		tenants = nil
		words = append(words, "TENANT...")
	}
	for _, tenant := range tenants {
		words = append(words, text.Arg(tenant))
	}
	return strings.Join(append(words, flags...), " ")
}
