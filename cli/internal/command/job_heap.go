package command

// jobHeapFloor is the least that a job's heap grows between two collections. A job keeps little, so the collector
// would otherwise run every few batches.
const jobHeapFloor = 48 << 20
