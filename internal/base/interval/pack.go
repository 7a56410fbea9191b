package interval

import "time"

// CrowdCheck is how often a proxy whose syncs lose their races looks at how fast one such row is written. Each look
// is one read, and a row that stays hot is met again.
const CrowdCheck = time.Second
