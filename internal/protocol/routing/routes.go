// Package routing says which table serves a request, at each rung.
package routing

import (
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// WriteRoute is what a write does.
type WriteRoute uint8

const (
	WriteSource       WriteRoute = iota // source
	WriteThenSync                       // source, then a sync as best can be
	WriteJournalled                     // an intent, on the target or else in the journal; source; sync
	WriteIntended                       // an intent on the target; source; sync
	WriteUnlessSealed                   // as WriteIntended, but a sealed row goes as WriteHome
	WriteHome                           // seal, wait until no intent is left, target
	WriteFinished                       // target
)

// ReadRoute is where a read gets its row.
type ReadRoute uint8

const (
	ReadSource   ReadRoute = iota
	ReadFallback           // the source without the exclusions, standing in for the target
	ReadSwitched           // target; source for a dirty row, or if the target fails
	ReadTarget             // target; source for a dirty row
	ReadHome               // target if the row is at home there; otherwise source
)

// Route is how one tenant's requests are served.
type Route struct {
	Write WriteRoute
	Read  ReadRoute
}

// routes is the protocol: each line is correct beside the one above and the one below.
var routes = [...]Route{
	tenants.RungPending:    {WriteSource, ReadSource},
	tenants.RungReplicate:  {WriteThenSync, ReadSource},
	tenants.RungVerify:     {WriteJournalled, ReadSource},
	tenants.RungStrict:     {WriteIntended, ReadSource},
	tenants.RungSwitchRead: {WriteIntended, ReadSwitched},
	tenants.RungHandover:   {WriteUnlessSealed, ReadTarget},
	tenants.RungStopWrite:  {WriteHome, ReadTarget},
	tenants.RungFinished:   {WriteFinished, ReadTarget},
}

// cautious is correct beside every rung up to stop-write, so it serves a proxy that cannot tell how
// far the others have gone.
var cautious = Route{WriteUnlessSealed, ReadHome}

// Of returns the route of a tenant that look has at rung.
func Of(look control.Look, rung tenants.Rung) Route {
	switch {
	case look.Outdated: // it acknowledges nothing more, which keeps every tenant below verify
		return routes[tenants.RungPending]
	case look.Cautious && rung >= tenants.RungReplicate && rung <= tenants.RungHandover:
		return cautious
	}
	return routes[rung]
}

// UsesSource and UsesTarget say which tables a scan must open.
func (r ReadRoute) UsesSource() bool { return r == ReadSource || r == ReadFallback || r == ReadHome }
func (r ReadRoute) UsesTarget() bool { return r >= ReadSwitched }
