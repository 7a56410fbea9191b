package dualwrite

import (
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/tenants"
)

// writeRoute is what a write does.
type writeRoute uint8

const (
	writeSource       writeRoute = iota // source
	writeThenSync                       // source, then a sync as best can be
	writeJournalled                     // an intent, on the target or else in the journal; source; sync
	writeIntended                       // an intent on the target; source; sync
	writeUnlessSealed                   // as writeIntended, but a sealed row goes as writeHome
	writeHome                           // seal, wait until no intent is left, target
	writeFinished                       // target
)

// readRoute is where a read gets its row.
type readRoute uint8

const (
	readSource   readRoute = iota
	readFallback           // the source without the exclusions, standing in for the target
	readSwitched           // target; source for a dirty row, or if the target fails
	readTarget             // target; source for a dirty row
	readHome               // target if the row is at home there; otherwise source
)

type route struct {
	write writeRoute
	read  readRoute
}

// routes is the protocol: each line is correct beside the one above and the one below.
var routes = [...]route{
	tenants.RungPending:    {writeSource, readSource},
	tenants.RungReplicate:  {writeThenSync, readSource},
	tenants.RungVerify:     {writeJournalled, readSource},
	tenants.RungStrict:     {writeIntended, readSource},
	tenants.RungSwitchRead: {writeIntended, readSwitched},
	tenants.RungHandover:   {writeUnlessSealed, readTarget},
	tenants.RungStopWrite:  {writeHome, readTarget},
	tenants.RungFinished:   {writeFinished, readTarget},
}

// cautious is correct beside every rung up to stop-write, so it serves a proxy that cannot tell how
// far the others have gone.
var cautious = route{writeUnlessSealed, readHome}

// routeOf returns the route of a tenant that look has at rung.
func routeOf(look control.Look, rung tenants.Rung) route {
	switch {
	case look.Outdated: // it acknowledges nothing more, which keeps every tenant below verify
		return routes[tenants.RungPending]
	case look.Cautious && rung >= tenants.RungReplicate && rung <= tenants.RungHandover:
		return cautious
	}
	return routes[rung]
}

// usesSource and usesTarget say which tables a scan must open.
func (r readRoute) usesSource() bool { return r == readSource || r == readFallback || r == readHome }
func (r readRoute) usesTarget() bool { return r >= readSwitched }
