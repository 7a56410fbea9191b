package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"unicode"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/btmigrate/btmigrate/cli/internal/process"
	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/internal/control"
	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
	"github.com/btmigrate/btmigrate/verify"
)

// errorJSON is what a script reads of an error.
type errorJSON struct {
	Error, Gate, Figure, Next string
	Code                      int `json:"exit_code"`
	Tenants                   []string
	Result                    json.RawMessage
}

func TestBadUsageExitsTwo(t *testing.T) {
	for line, want := range map[string]string{
		"advanse":                              "Did you mean this?",
		"advance acme --bogus":                 "unknown flag: --bogus",
		"advance acme":                         `"to" not set`,
		"advance acme --to sideways":           "sideways",
		"advance a --to verify --timeout -1s":  "negative",
		"advance a --to verify --timeout soon": "--timeout",
		"init extra":                           `"extra"`,
		"init -f absent.yaml":                  "absent.yaml",
		"init -f a.yaml -f b.yaml":             "only proxy takes several",
		"version --log-format xml":             "text or json",
		"help advanse":                         "advanse",
		"completion tcsh":                      "tcsh",
		"proxy":                                `"listen" not set`,
		"emulator --listen nonsense":           "host:port",
		"demo --users 0":                       "--users",
	} {
		t.Run(line, func(t *testing.T) {
			h, args := newHarness(t), strings.Fields(line)
			if r := h.run(args...).exits(exitUsage).says(want); r.stdout != "" {
				r.fatalf("an error went to stdout")
			}
			var got errorJSON
			r := h.run(append(args, "--json")...).exits(exitUsage).decode(&got)
			if got.Code != exitUsage || !strings.Contains(got.Error, want) {
				r.fatalf("the JSON lacks the error")
			}
		})
	}
}

func TestABadFileIsNamedWithItsLine(t *testing.T) {
	h := newHarness(t)
	h.run("doctor", "-f", h.write("typo.yaml", "name: users\nsorce: {}\n")).exits(exitUsage).
		says("typo.yaml", "2", "sorce")
}

func TestExitCodes(t *testing.T) {
	for want, errs := range map[int][]error{
		exitFailed:      {errors.New("plain"), status.Error(codes.DeadlineExceeded, "one request was slow")},
		exitUsage:       {usagef("bad"), config.ErrInvalid, control.ErrNoLog},
		exitRefused:     {&tenants.Refusal{Gate: "soak"}},
		exitDifferences: {verify.ErrDifferences},
		exitTimedOut:    {errTimedOut},
	} {
		for _, err := range errs {
			if got := exitCode(fmt.Errorf("wrapped: %w", err)); got != want {
				t.Errorf("%v exits %d, want %d", err, got, want)
			}
		}
	}
}

func TestEveryCommandHasHelp(t *testing.T) {
	h := newHarness(t)
	h.ok().prints("Exit codes", "advance")
	h.ok("help", "advance").prints("--override")
	a := newApp(Env{}, nil)
	root := a.root()
	a.files = []string{"my users.yaml"}
	var visit func(*cobra.Command, []string)
	visit = func(cmd *cobra.Command, path []string) {
		h.ok(append(path, "--help")...).prints("Usage:", "--json")
		if cmd.Short == "" {
			t.Errorf("%s has no summary", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			visit(sub, append(path[:len(path):len(path)], sub.Name()))
		}
	}
	visit(root, nil)
}

func TestSuggestedCommandsCarryTheFile(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		bed.Fill(1, 1, "acme")
		file := h.file
		h.file = "" // so that the output is left as it is
		h.run("-f", file, "advance", "acme", "--to", "verify").exits(exitRefused).
			says("migratectl -f " + file + " backfill acme")
	})
}

func TestVersionAndCompletion(t *testing.T) {
	h := newHarness(t)
	var v struct{ Version, Go string }
	h.ok("version", "--json").decode(&v)
	short, long := h.ok("--version"), h.ok("version").prints(v.Version+" go1.")
	if v.Version == "" || short.stdout != long.stdout {
		t.Errorf("--version prints %q, and version %q", short.stdout, long.stdout)
	}
	h.ok("completion", "bash").prints("migratectl")
	h.ok("__complete", "advance", "acme", "--to", "").prints("switch-read\n")
}

func TestAnEmulatorThatIsNotRunning(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	// The near end of a connection is a port that nothing listens on, and that nothing else can take.
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	addr := conn.LocalAddr().String()
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t)
		h.file = h.write("users.yaml", migrationAt(addr, "users"))
		h.run("init").exits(exitFailed).says("no emulator answers at " + addr)
		h.run("proxy", "--listen", "127.0.0.1:0").exits(exitFailed).says("no emulator answers at " + addr)
		h.run("doctor", "--log-format", "json").exits(exitFailed).says(`"level":"ERROR","msg":"no emulator`, `"exit_code":1`)
		h.run("advance", "acme", "--to", "verify", "--timeout", "1s").exits(exitTimedOut)
	})
}

// migrationAt returns a file that copies NAME_v1 to NAME_v2 on an emulator.
func migrationAt(addr, name string) string {
	return fmt.Sprintf(`name: %[2]s
source: {project: demo, instance: demo, table: %[2]s_v1, endpoint: %[1]q}
target: {project: demo, instance: demo, table: %[2]s_v2, endpoint: %[1]q}
key: "{tenant}#{user}#{period}"
`, addr, name)
}

func TestNamesSurviveJSONAndCannotReachTheTerminal(t *testing.T) {
	testbed.Run(t, testbed.Options{}, func(t *testing.T, bed *testbed.Bed) {
		h := onBed(t, bed)
		names := []string{"\x1b[2Jwipe", "%FF", "a\nb", "café <b>", "\x7f\u009b\u202e", "\ufffd", "\xfe", "\xff"}
		var res struct{ Changed []string }
		runs := []ran{
			h.ok(append([]string{"hold", "--allow-unknown", "--json",
				"--reason", "bell\a\r\nforged line"}, names...)...).decode(&res),
			h.ok("history"), h.ok("history", "--json"),
			h.run(append([]string{"advance", "--to", "replicate"}, names...)...).exits(exitRefused),
			h.run(append([]string{"advance", "--to", "replicate", "--json"}, names...)...).exits(exitRefused),
			h.ok(append([]string{"release"}, names...)...),
			h.ok(append([]string{"advance", "--to", "replicate", "--log-format", "json"}, names...)...),
			h.run("advance", "acme", "--to", "\x1b[2J").exits(exitUsage),
			h.run("--\x1b[2J").exits(exitUsage),
		}
		for _, r := range runs {
			all := r.stdout + r.stderr
			if strings.ContainsFunc(all, func(c rune) bool { return c != '\n' && !unicode.IsGraphic(c) }) ||
				strings.ToValidUTF8(all, "") != all || strings.Contains(all, "\nforged") {
				t.Errorf("migratectl %q let something through: %q", r.args, all)
			}
		}
		if len(res.Changed) != len(names) || res.Changed[3] != "café <b>" {
			t.Fatalf("got the names %q", res.Changed)
		}
		for i, encoded := range res.Changed {
			if got, err := url.PathUnescape(encoded); err != nil || got != names[i] {
				t.Errorf("%q came back as %q (%v)", names[i], got, err)
			}
		}
	})
}

func TestLogs(t *testing.T) {
	var stderr strings.Builder
	a := newApp(Env{Stderr: &stderr}, nil)
	a.logFormat = "json"
	if err := a.startLogging(); err != nil {
		t.Fatal(err)
	}
	a.log.Debug("hidden without --verbose")
	a.log.Log(t.Context(), process.LevelPage, "stalled")
	type entry struct{ Level, Severity, Msg string }
	var line entry
	if err := json.Unmarshal([]byte(stderr.String()), &line); err != nil || line != (entry{"PAGE", "ALERT", "stalled"}) {
		t.Errorf("logged %q (%v)", stderr.String(), err)
	}
}
