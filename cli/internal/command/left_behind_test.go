package command

import (
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/bigtable/apiv2/bigtablepb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/emulator"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

func TestASkipCanBeLiftedUntilFinish(t *testing.T) {
	opts := testbed.Options{Configure: func(cfg *config.Config) { cfg.Exclude.Families = []string{"e"} }}
	testbed.Run(t, opts, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme", "back", "gone")
		bed.App("app")
		h.ok("skip", "back", "gone", "--confirm", "users")
		h.ok("release", "back").says("Still skipped: back", "migratectl unskip back")
		h.run("advance", "back", "--to", "replicate").exits(exitRefused).says("migratectl unskip back")
		h.ok("unskip", "back", "--dry-run").prints("back: would be no longer skipped")
		h.ok("unskip", "back", "acme", "--reason", "they came back").prints("back: no longer skipped", "acme: not skipped")
		h.ok("unskip", "back", "--json").prints(`"changed":[]`, `"unchanged":["back"]`)
		h.run("unskip", "gonee").exits(exitUsage).says("did you mean gone?")
		h.ok("release", "back").lacks("unskip")
		h.ok("history", "back").prints("no longer skipped", "they came back")

		bed.Migrate(tenants.StopWrite, "back", tenants.Everyone)
		left := []string{"Left behind in the source:", "skipped tenant gone", "excluded family e"}
		h.ok("finish", "--dry-run").prints(left...).prints("Would finish").lacks("tenant back")
		h.ok("finish", "--dry-run", "--json").prints(`"finished":false`, `"skipped":["gone"]`, `"excluded":["family e"]`)
		h.ok("finish").prints(left...).prints("only a proxy refuses the skipped tenants")
		h.run("unskip", "gone").exits(exitRefused)
	})
}

func TestStatusAndReportNameAStuckRow(t *testing.T) {
	switched(t, func(_ *testing.T, bed *testbed.Bed, h *harness) {
		const key = "acme#<b>\x1b#p00"
		syncsIt := func(req proto.Message) bool { return string(req.(*pb.CheckAndMutateRowRequest).RowKey) == key }
		bed.Server.Inject(emulator.Fault{
			Match: emulator.Match{Table: testbed.Target, Method: "CheckAndMutateRow", When: syncsIt},
			Err:   status.Error(codes.FailedPrecondition, "the row is too large"),
		})
		bed.Set(bed.App("writer"), key, "value")
		time.Sleep(time.Minute)

		const shown = `"acme#<b>\x1b#p00"`
		h.ok("status").prints("! rows that cannot be copied", shown, "blocked at switch-read: acme").lacks("\x1b")
		h.ok("status", "acme").prints("blocked by stuck", shown, "the row is too large", "mend or delete")
		h.ok("status", "acme", "--json").prints(`"stuck":[{"key":`)
		h.ok("report", "--output", "-").prints("No-go", "cannot be copied", "acme#&lt;b&gt;").lacks("acme#<b>")
		h.run("advance", "acme", "--to", "stop-write", "--confirm", "users").exits(exitRefused).says("stuck", shown)
	})
}

func TestDoctorAndPlanWarnOfALargeCell(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(40, 1, "acme", "globex")
		h.ok("doctor").prints("sizes", "no target row")
		h.ok("plan").prints("Stop-write takes at least").lacks("limit")
		bed.Set(bed.Table(testbed.Source), "acme#u0030#p00", strings.Repeat("x", 51<<20))

		const warning = `row "acme#u0030#p00" has a cell of 51 MiB, and a cell's limit is 100 MiB`
		h.ok("doctor").prints("warning", warning)
		h.ok("plan", "acme").prints("! " + warning)
		h.ok("plan", "globex", "--json").prints(`"large":[]`)
	})
}
