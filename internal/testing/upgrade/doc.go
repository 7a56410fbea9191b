// Package upgrade holds only tests. They show that migrations which an earlier release began can be
// carried to their end by this one.
//
// Each file of testdata holds every table of one migration, as the release that speaks protocol 1 left
// it, and each of testdata/protocol2 one of the next release. Users have stored the like, so a file is
// never changed: a later release adds files of its own.
//
//	time WHEN                           the moment of the dump
//	table ID                            starts a table
//	family NAME RULE                    one of its families, with its GC rule
//	cell KEY COLUMN TIMESTAMP VALUE     one of its cells
//
// Strings are quoted as in Go. The table "expected" is no part of the migration: it took each of the
// application's writes directly. The salted and packed migrations exclude the family "debug". Each
// migration has one proxy, which crashed just before the dump.
//
//	underway-*   a tenant at each rung, named for its state, and a paused backfill and sweep
//	closed-*     finish was interrupted after it had closed the migration
//	finished-*   finish has ended
package upgrade
