// Package plan has moved to jobs/plan.
package plan

import "github.com/btmigrate/btmigrate/jobs/plan"

// FindLarge is [plan.FindLarge].
var FindLarge = plan.FindLarge
