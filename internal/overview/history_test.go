package overview

import (
	"testing"

	"github.com/btmigrate/btmigrate/internal/control/log"
)

func TestHistoryWordsEveryKindOfEntry(t *testing.T) {
	for want, e := range map[string]log.Entry{
		"closed to earlier releases": {Kind: log.KindRequire},
		"upgraded":                   {Kind: log.KindUpgrade},
		"found out of date":          {Kind: log.KindLost},
		"recorded the source's families, voiding every sweep": {Kind: log.KindSchema, Voids: true},
	} {
		if got := inWords(e); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
