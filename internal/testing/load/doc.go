// Package load holds only tests. Each measures the product under some load, on virtual time, so its figures do not
// depend on the machine.
//
// By default they run small. With -full they run at the size that docs/performance.md states, and with -v they
// print their figures.
package load
