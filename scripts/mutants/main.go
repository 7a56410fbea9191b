// Mutants shows that the tests notice when a rule of the protocol is taken out of the code.
//
// It builds the tests of three packages once, from an overlay in which every fault lies
// behind a switch, and runs them with no switch on and then with each in turn. The tree is never
// changed. Run it from the repository's root:
//
//	go run ./scripts/mutants               a directed test must catch each fault
//	go run ./scripts/mutants -seeds 1-500  the simulation alone must; this is slower, and left to chance
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// A fault can make a request loop for ever.
var timeout = flag.Duration("timeout", 2*time.Minute, "give up on one fault after this long")

func main() {
	seeds := flag.String("seeds", "", "run these seeds, FIRST-LAST, in place of the directed tests")
	only := flag.String("only", "", "try only the faults whose names contain this")
	flag.Parse()
	if err := run(*seeds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

var failure = regexp.MustCompile(`--- FAIL: Test\w+`)

var failedSeed = regexp.MustCompile(`seed \d+`)

// testPackages hold the tests that faults name.
var testPackages = []string{simPackage, cutoverPackage, proxyPackage}

// trial is one run of a package's tests.
type trial struct{ pkg, tests, seeds string }

const (
	simPackage     = "internal/testing/sim"
	cutoverPackage = "cutover"
	proxyPackage   = "dualwrite"
)

func trialFor(f fault, seeds string) trial {
	switch {
	case seeds != "":
		return trial{pkg: simPackage, tests: "^TestSeeds$", seeds: seeds}
	case strings.HasPrefix(f.test, "TestRule"):
		return trial{pkg: simPackage, tests: "^" + f.test + "$"}
	case f.test != "":
		return trial{pkg: cmp.Or(f.pkg, cutoverPackage), tests: "^" + f.test + "$"}
	}
	return trial{pkg: simPackage, tests: "^TestRule"}
}

func binary(dir, pkg string) string { return filepath.Join(dir, filepath.Base(pkg)+".test") }

// run runs the tests with one fault switched on, or none. It returns their output.
func (t trial) run(dir, mutant string) ([]byte, error) {
	cmd := exec.Command(binary(dir, t.pkg), "-test.run="+t.tests, "-test.failfast", "-test.timeout="+timeout.String())
	if t.seeds != "" {
		cmd.Args = append(cmd.Args, "-seeds="+t.seeds)
	}
	cmd.Dir = t.pkg
	cmd.Env = append(os.Environ(), "MUTANT="+mutant)
	return cmd.CombinedOutput()
}

// catcher returns the test or the seed that failed, or nothing. A crash is not a catch.
func (t trial) catcher(out []byte) []byte {
	if t.seeds != "" {
		return failedSeed.Find(out)
	}
	return bytes.TrimPrefix(failure.Find(out), []byte("--- FAIL: "))
}

func run(seeds, only string) error {
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := build(dir); err != nil {
		return err
	}
	sound, missed := map[trial]bool{}, 0
	for _, f := range faults {
		if !strings.Contains(f.name, only) {
			continue
		}
		t := trialFor(f, seeds)
		if !sound[t] {
			if out, err := t.run(dir, ""); err != nil {
				return fmt.Errorf("the tests fail with no fault put in: %w\n%s", err, out)
			}
			sound[t] = true
		}
		out, err := t.run(dir, f.name)
		if by := t.catcher(out); err != nil && len(by) > 0 {
			fmt.Printf("caught  %-68s %s\n", f.name, by)
			continue
		}
		missed++
		fmt.Printf("MISSED  %s\n", f.name)
		if err != nil {
			fmt.Printf("%.2000s\n", out)
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d faults went uncaught", missed)
	}
	return nil
}

// build leaves in dir the test binaries, which have every fault in them.
func build(dir string) error {
	files, err := mutate()
	if err != nil {
		return err
	}
	replace := map[string]string{}
	for path, text := range files {
		replace[path] = filepath.Join(dir, strings.ReplaceAll(path, "/", "_"))
		err = errors.Join(err, os.WriteFile(replace[path], []byte(text), 0o600))
	}
	overlay := filepath.Join(dir, "overlay.json")
	spec, errSpec := json.Marshal(map[string]any{"Replace": replace})
	if err := errors.Join(err, errSpec, os.WriteFile(overlay, spec, 0o600)); err != nil {
		return err
	}
	for _, pkg := range testPackages {
		cmd := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary(dir, pkg), "./"+pkg)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("build the tests of %s: %w\n%s", pkg, err, out)
		}
	}
	return nil
}

const switchFile = "package %s\n\nimport \"os\"\n\nvar mutant = os.Getenv(\"MUTANT\")\n"

// mutate returns the edited files by path, and for each of their packages one that reads the switch.
func mutate() (map[string]string, error) {
	files := map[string]string{}
	var stale []error
	for _, f := range faults {
		for _, e := range f.edits {
			if files[e.file] == "" {
				text, _ := os.ReadFile(e.file) // a file that is gone has no match
				files[e.file] = string(text)
			}
			if n := strings.Count(files[e.file], e.old); n != 1 {
				stale = append(stale, fmt.Errorf("fault %q: %s has %d matches of %q, not one", f.name, e.file, n, e.old))
				continue
			}
			edited := strings.NewReplacer("ON", fmt.Sprintf("(mutant == %q)", f.name), "OLD", e.old).Replace(e.new)
			files[e.file] = strings.Replace(files[e.file], e.old, edited, 1)
			pkg := filepath.Dir(e.file)
			files[pkg+"/mutant.go"] = fmt.Sprintf(switchFile, filepath.Base(pkg))
		}
	}
	return files, errors.Join(stale...)
}
