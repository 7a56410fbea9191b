// Package node holds the tests in which clients that this project did not write use the sidecar
// across a whole migration: Node's @google-cloud/bigtable, once `npm ci` has been run in this folder,
// and cbt, where it is installed.
package node
