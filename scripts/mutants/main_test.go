package main

import "testing"

func TestEveryFaultStillFitsTheCode(t *testing.T) {
	t.Chdir("../..")
	if _, err := mutate(); err != nil {
		t.Error(err)
	}
}
