package main

import (
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/testing/testbed"
	"github.com/btmigrate/btmigrate/tenants"
)

const (
	module   = "github.com/btmigrate/btmigrate"
	version  = "v0.0.1"
	checkout = "../.."
)

// heavy lists what only migratectl, or a service that asks for it, may link.
var heavy = []string{
	"cloud.google.com/go/bigquery",
	"github.com/apache/beam", "github.com/spf13/", "github.com/DataDog/", "github.com/schollz/",
	"cloud.google.com/go/bigtable/bttest", module + "/cli", module + "/emulator",
}

// TestOutsideModule builds main.go as another module would, from a copy fetched with git.
func TestOutsideModule(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds a program")
	}
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	service := t.TempDir()
	for _, from := range []string{"main.go", checkout + "/go.mod", checkout + "/go.sum"} {
		copyFile(t, from, filepath.Join(service, filepath.Base(from)))
	}
	// The fetched copy stays out of the user's module cache. Its dependencies come from there, at the
	// checkout's versions, so they need neither the network nor compiling again.
	offline := []string{"GOPROXY=off", "GOFLAGS=" + os.Getenv("GOFLAGS") + " -buildvcs=false", "GOWORK=off"}
	command(t, service, offline, "go", "mod", "edit", "-module=example.com/service",
		"-require="+module+"@"+version, "-replace="+module+"="+fetch(t))
	program := filepath.Join(service, "service.exe")
	command(t, service, offline, "go", "build", "-ldflags=-s -w", "-o", program, ".")

	packages := strings.Fields(command(t, service, offline, "go", "list", "-deps", "."))
	if !slices.Contains(packages, module+"/dualwrite") {
		t.Errorf("the proxy is not among the packages %q", packages)
	}
	info, err := buildinfo.ReadFile(program)
	must(t, err)
	for _, dep := range info.Deps {
		packages = append(packages, dep.Path)
	}
	for _, path := range packages {
		if slices.ContainsFunc(heavy, func(prefix string) bool { return strings.HasPrefix(path, prefix) }) {
			t.Errorf("a service that embeds the proxy links %s", path)
		}
	}
	checkServes(t, service, program)
}

func checkServes(t *testing.T, dir, program string) {
	b := testbed.Listen(t, testbed.Options{})
	timing := b.Config.Timing
	must(t, os.WriteFile(filepath.Join(dir, "migration.yaml"), fmt.Appendf(nil, `name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}#{period}"
timing: {poll: %s, lease: %s, write_timeout: %s, grace: %s, max_stale: %s}
`, timing.Poll, timing.Lease, timing.WriteTimeout, timing.Grace, timing.MaxStale), 0o600))
	b.Advance(tenants.Replicate, "acme")
	for _, want := range []string{"visits: 1\n", "visits: 2\n"} {
		if got := command(t, dir, []string{"BIGTABLE_EMULATOR_HOST=" + b.Server.Addr()}, program, "acme#ann#1"); got != want {
			t.Errorf("the service printed %q, want %q", got, want)
		}
	}
	if got := b.Get(b.Table(testbed.Target), "acme#ann#1"); got != "\x00\x00\x00\x00\x00\x00\x00\x02" {
		t.Errorf("the target holds %q", got)
	}
}

// fetch commits the working tree to a new repository, has the go command download the module from
// there into a cache of its own, and returns where that put it.
func fetch(t *testing.T) string {
	repo, home := t.TempDir(), t.TempDir()
	copySources(t, repo)
	gitconfig := filepath.Join(home, "gitconfig")
	must(t, os.WriteFile(gitconfig, fmt.Appendf(nil, `[user]
name = test
email = test@example.com
[protocol]
allow = never
[protocol "file"]
allow = always
[url "file://%s"]
insteadOf = https://%s
`, filepath.ToSlash(repo), module), 0o600))
	env := []string{
		"GIT_CONFIG_GLOBAL=" + gitconfig, "GIT_CONFIG_NOSYSTEM=1",
		"GOMODCACHE=" + filepath.Join(home, "mod"), "GOFLAGS=-modcacherw",
		"GOPROXY=off", "GOSUMDB=off", "GOPRIVATE=" + module, "GONOPROXY=" + module, "GOTOOLCHAIN=local", "GOWORK=off",
	}
	for _, args := range []string{"init -q", "add .", "commit -qm snapshot", "tag " + version} {
		command(t, repo, env, "git", strings.Fields(args)...)
	}
	var downloaded struct{ Dir string }
	must(t, json.Unmarshal([]byte(command(t, home, env, "go", "mod", "download", "-json", module+"@"+version)),
		&downloaded))
	return downloaded.Dir
}

// copySources copies the files that a build can need, whether or not they are committed.
func copySources(t *testing.T, to string) {
	must(t, fs.WalkDir(os.DirFS(checkout), ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || path == ".":
			return err
		case d.IsDir() && (d.Name()[0] == '.' || slices.Contains([]string{"node_modules", "testdata", "bin"}, d.Name())):
			return fs.SkipDir
		case d.IsDir():
			return os.Mkdir(filepath.Join(to, path), 0o700)
		case strings.HasSuffix(path, ".go") || path == "go.mod" || path == "go.sum":
			copyFile(t, filepath.Join(checkout, path), filepath.Join(to, path))
		}
		return nil
	}))
}

func copyFile(t *testing.T, from, to string) {
	content, err := os.ReadFile(from)
	must(t, err)
	must(t, os.WriteFile(to, content, 0o600))
}

// command returns a program's output. Git's variables are left out, as under a git hook they point
// at the checkout.
func command(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	var stderr bytes.Buffer
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GIT_") })
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(inherited, env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", name, args, err, out, &stderr)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
