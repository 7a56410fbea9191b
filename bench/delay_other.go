//go:build !linux

package main

import "time"

func delay(d time.Duration) error {
	time.Sleep(d)
	return nil
}
