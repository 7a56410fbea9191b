package command

import "sync"

// heapFloor is the least that a job's heap grows between two collections. A job keeps little, so the collector
// would otherwise run every few batches. Unlike a higher GOGC, a floor adds nothing for a job of huge rows.
const heapFloor = 48 << 20

// raiseHeapFloor holds memory that the collector counts. It is never touched, so it takes up no pages.
var raiseHeapFloor = sync.OnceValue(func() []byte { return make([]byte, heapFloor) })
