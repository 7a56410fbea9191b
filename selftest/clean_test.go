package selftest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/bigtable"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/control/claim"
	"github.com/btmigrate/btmigrate/selftest/internal/scratch"
)

func TestAnInterruptLeavesNoTable(t *testing.T) {
	for name, at := range map[string]struct{ method, table string }{
		"creating the first table": {"CreateTable", "_probes"},
		"in init":                  {"CreateTable", "_target"},
		"protecting a table":       {"UpdateTable", "_probes"},
		"under traffic":            {"ReadModifyWriteRow", "_source"},
		"removing the tables":      {"DeleteTable", "_source"},
	} {
		t.Run(name, func(t *testing.T) {
			onInstance(t, func(t *testing.T, in *instance) {
				ctx, interrupt := context.WithCancel(t.Context())
				defer interrupt()
				in.server.Intercept(func(call emulator.Call) (f emulator.Fault) {
					if call.Method == at.method && strings.HasSuffix(call.Table, at.table) {
						interrupt()
					}
					return f
				})
				report, err := in.test("deletion-protection", "migration-pack").Run(ctx)
				if ctx.Err() == nil || errors.Is(err, context.Canceled) == (at.method == "DeleteTable") {
					t.Errorf("got %v", err)
				}
				expectOK(t, report) // a check that is cut short has not failed
				in.expectTables()
			})
		})
	}
}

func TestAnInterruptWaitsForATableThatIsBeingCreated(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		hold := in.server.Hold(emulator.Match{Method: "CreateTable"})
		ctx, interrupt := context.WithCancel(t.Context())
		go func() {
			<-hold.Arrived()
			interrupt()
			time.Sleep(10 * time.Second)
			hold.Release()
		}()
		if _, err := in.test("clock").Run(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		<-hold.Done()
		in.expectTables()
	})
}

// failAfterInit ends the copy migration at its backfill, when it has all its tables and its claim.
func (in *instance) failAfterInit(test *Test) {
	in.server.Inject(emulator.Fault{
		Match: emulator.Match{Method: "MutateRows", Table: test.configure(layouts[0]).Target.Table},
		Err:   status.Error(codes.PermissionDenied, "cannot be filled"),
	})
}

func TestLeftoversAreNamedAndCleanRemovesOnlyThem(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		another := in.test("clock").Tables()[0]
		must(t, in.admin.CreateTable(t.Context(), another))
		restore := in.server.Inject(emulator.Fault{
			Match: emulator.Match{Method: "DeleteTable"}, Err: status.Error(codes.PermissionDenied, "may not delete"),
		})
		test := in.test("clock", "migration-copy")
		in.failAfterInit(test)
		report, err := test.Run(t.Context())
		if status.Code(err) != codes.PermissionDenied || !slices.Equal(report.Leftovers, test.Tables()) {
			t.Fatalf("got %v, with the leftovers %q", err, report.Leftovers)
		}
		restore()
		for _, id := range report.Leftovers {
			must(t, in.admin.UpdateTableWithDeletionProtection(t.Context(), id, bigtable.Protected))
		}

		removed, err := Clean(t.Context(), in.options(), test.ID())
		must(t, err)
		if !slices.Equal(removed, report.Leftovers) {
			t.Errorf("removed %q", removed)
		}
		in.expectTables(another)
	})
}

func TestAnotherMigrationKeepsItsClaim(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		test := in.test("migration-copy")
		users := test.base()
		users.Source = test.place(usersTable)
		users.Target = test.place("users_v2")
		_, err := claim.Claims{Config: users}.Stake(t.Context())
		must(t, err)
		in.failAfterInit(test)
		var during []string
		test.opts.OnResult = func(Result) { during = in.claimed() }

		if _, err := test.Run(t.Context()); !errors.Is(err, ErrFailed) {
			t.Errorf("got %v", err)
		}
		if after := in.claimed(); len(during) != 2 || !slices.Equal(after, []string{usersTable}) {
			t.Errorf("the claims were on %q, and are now on %q", during, after)
		}
	})
}

func TestAnInstanceThatRefusesIsLeftAlone(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		in.server.Inject(emulator.Fault{Err: status.Error(codes.PermissionDenied, "no role")})
		report, err := in.test().Run(t.Context())
		if status.Code(err) != codes.PermissionDenied || len(report.Results)+len(report.Leftovers) > 0 {
			t.Errorf("got %v, with %+v", err, report)
		}
	})
}

func TestATableThatCannotBeCreatedFailsTheMigration(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		test := in.test("migration-copy")
		in.server.Inject(emulator.Fault{
			Match: emulator.Match{Method: "CreateTable", Table: test.configure(layouts[0]).Target.Table},
			Err:   status.Error(codes.FailedPrecondition, "too many tables"),
		})
		report, err := test.Run(t.Context())
		if !errors.Is(err, ErrFailed) || !strings.Contains(report.Results[0].Detail, "too many tables") {
			t.Errorf("got %v, with %+v", err, report)
		}
		in.expectTables()
	})
}

func TestOnlyScratchTablesCanBeOpened(t *testing.T) {
	onInstance(t, func(t *testing.T, in *instance) {
		test := in.test()
		if _, err := scratch.Open(t.Context(), test.base(), test.place(usersTable)); err == nil {
			t.Error("a user's table was opened for removal")
		}
		for _, id := range []string{"", "*", "users", test.ID() + "_copy"} {
			if _, err := Clean(t.Context(), in.options(), id); !errors.Is(err, config.ErrInvalid) {
				t.Errorf("cleaning %q: %v", id, err)
			}
		}
	})
}
