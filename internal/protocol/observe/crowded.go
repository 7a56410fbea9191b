package observe

import (
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/internal/control/evidence"
	"github.com/btmigrate/btmigrate/internal/control/log"
)

// Crowded records a row that is written too often for the compare-and-set that its writes will need from stop-write on.
func (o *Observer) Crowded(state *log.State, key string) {
	tenant, fits := o.tenants.Of(key)
	if !fits {
		return
	}
	seen := evidence.Incident{Seq: state.Seq, What: text.Bytes(key)}
	o.recorder.For(state, tenant).Record(func(t *evidence.Tally) { t.Crowded = seen })
}
