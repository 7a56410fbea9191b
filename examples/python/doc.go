// Package python holds the test in which Google's Python clients use the sidecar across a whole migration. It runs
// if BTMIGRATE_TEST_PYTHON names an interpreter that has google-cloud-bigtable.
package python
