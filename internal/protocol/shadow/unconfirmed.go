package shadow

// Unconfirmed reports whether any mismatch waits for [Shadow.Confirm].
func (s *Shadow) Unconfirmed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending) > 0
}
