package jobs

// Brakes are what an operator has set for every job of one kind, running or yet to start. They take
// the place of a job's own options until they are cleared.
type Brakes struct {
	Paused bool `json:"paused,omitempty"`
	// Rate, unless it is zero, is for each job as a whole.
	Rate Rate `json:"rate,omitzero"`
	// Workers, unless it is zero, is for each process.
	Workers int `json:"workers,omitempty"`
}

// Rate is a limit in rows and bytes a second. A zero field sets none.
type Rate struct {
	Rows  float64 `json:"rows,omitempty"`
	Bytes float64 `json:"bytes,omitempty"`
}
