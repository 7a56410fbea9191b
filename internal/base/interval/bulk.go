package interval

import "time"

// BulkReply is how long before its caller's deadline a bulk write stops, when so much is left. The caller needs that
// long to receive and read the last results.
func BulkReply(left time.Duration) time.Duration { return min(left/10, time.Second) }
