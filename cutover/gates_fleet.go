package cutover

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/btmigrate/btmigrate/internal/base/suggest"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/overview"
	"github.com/btmigrate/btmigrate/tenants"
)

// These gates rest on who the members are.

// membersGate waits for every proxy that may last have seen a tenant pending, however long it has been silent:
// it goes on writing without intents, until max_stale.
var membersGate = gate{
	name: tenants.GateMembers,
	open: func(in *gateInputs, t *overview.Tenant) bool {
		return in.WithoutCautious(t.ReplicateSeq).Unheard(t.ReplicateSeq, "replicate") == nil
	},
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		f := in.WithoutCautious(t.ReplicateSeq)
		r := cmp.Or(f.Unheard(t.ReplicateSeq, "replicate"), f.Acknowledgements(t.ReplicateSeq, "replicate"))
		return r.Reason, "all", r.Next
	},
}

// proxies counts the live proxies, and lists the required services that have none.
func (in *gateInputs) proxies() (live int, absent []string) {
	absent = slices.Clone(in.Config.Gates.Services)
	for _, m := range in.Members {
		if m.Role == tenants.Proxy && control.Live(m, in.Now) {
			live++
			absent = slices.DeleteFunc(absent, func(service string) bool { return service == m.Service })
		}
	}
	return live, absent
}

func proxyWords(in *gateInputs, _ *overview.Tenant) (string, string, string) {
	next := "deploy the proxy, then check with " + suggest.Members.Line(in.Config)
	live, absent := in.proxies()
	figure := fmt.Sprintf("%d live proxies", live)
	if len(absent) > 0 {
		figure += ", none in " + text.Some(absent)
	}
	if len(in.Config.Gates.Services) > 0 {
		return figure, "one in each of " + text.Some(in.Config.Gates.Services), next
	}
	return figure, "at least 1", next
}

var proxyGate = gate{
	name: tenants.GateProxy,
	open: func(in *gateInputs, _ *overview.Tenant) bool {
		live, absent := in.proxies()
		return live > 0 && len(absent) == 0
	},
	words: proxyWords,
}

var servicesGate = gate{
	name: tenants.GateServices,
	open: func(in *gateInputs, _ *overview.Tenant) bool {
		_, absent := in.proxies()
		return len(absent) == 0
	},
	words: func(in *gateInputs, t *overview.Tenant) (string, string, string) {
		if len(in.Config.Gates.Services) == 0 {
			return "none required", "those of gates.services", ""
		}
		return proxyWords(in, t)
	},
}
