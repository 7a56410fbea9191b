package interval

import (
	"time"

	"github.com/btmigrate/btmigrate/config"
)

// DropPause is how long DropRowRange waits before it looks again whether the syncs have caught up with its deletes.
// That is about one round of syncs.
func DropPause(t config.Timing) time.Duration { return t.WriteTimeout / 500 }
