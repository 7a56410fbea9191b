// Mutants shows that the tests notice when a rule of the protocol is taken out of the code.
//
// It builds the tests of internal/sim once, from an overlay in which every fault of faults.go lies
// behind a switch, and runs them with no switch on and then with each in turn. The tree is never
// changed. Run it from the repository's root:
//
//	go run ./scripts/mutants               the forced orderings must catch each fault
//	go run ./scripts/mutants -seeds 1-500  the simulation alone must; this is slower, and left to chance
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

func main() {
	seeds := flag.String("seeds", "", "run these seeds, FIRST-LAST, in place of the forced orderings")
	only := flag.String("only", "", "try only the faults whose names contain this")
	flag.Parse()
	if err := run(*seeds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

var failure = regexp.MustCompile(`--- FAIL: TestRule\w+|seed \d+`)

func run(seeds, only string) error {
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := build(dir)
	if err != nil {
		return err
	}
	test := func(mutant string, args ...string) ([]byte, error) {
		cmd := exec.Command(binary, append(args, "-test.failfast", "-test.timeout=30m")...)
		cmd.Env = append(os.Environ(), "MUTANT="+mutant)
		return cmd.CombinedOutput()
	}
	args := []string{"-test.run=^TestRule"}
	if out, err := test("", args...); err != nil {
		return fmt.Errorf("the tests fail with no fault put in: %w\n%s", err, out)
	}
	if seeds != "" {
		args = []string{"-test.run=^TestSeeds", "-seeds=" + seeds}
	}
	missed := 0
	for _, f := range faults {
		if !strings.Contains(f.name, only) {
			continue
		}
		out, err := test(f.name, args...)
		if by := failure.Find(out); err != nil && by != nil {
			fmt.Printf("caught  %-68s %s\n", f.name, bytes.TrimPrefix(by, []byte("--- FAIL: ")))
		} else {
			fmt.Printf("MISSED  %s\n", f.name)
			if missed++; err != nil { // a crash is not a catch
				fmt.Printf("%s\n", out)
			}
		}
	}
	if missed > 0 {
		return fmt.Errorf("%d faults went uncaught", missed)
	}
	return nil
}

// build returns the path of a test binary that has every fault in it.
func build(dir string) (string, error) {
	files, err := mutate()
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for path, text := range files {
		replace[path] = filepath.Join(dir, strings.ReplaceAll(path, "/", "_"))
		err = errors.Join(err, os.WriteFile(replace[path], []byte(text), 0o600))
	}
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "sim.test")
	spec, errSpec := json.Marshal(map[string]any{"Replace": replace})
	if err = errors.Join(err, errSpec, os.WriteFile(overlay, spec, 0o600)); err != nil {
		return "", err
	}
	if out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", binary, "./internal/sim").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the tests: %w\n%s", err, out)
	}
	return binary, nil
}

const switchFile = "package %s\n\nimport \"os\"\n\nvar mutant = os.Getenv(\"MUTANT\")\n"

// mutate returns the edited files by path, and for each of their packages one that reads the switch.
func mutate() (map[string]string, error) {
	files := map[string]string{}
	for _, f := range faults {
		for _, e := range f.edits {
			if files[e.file] == "" {
				text, err := os.ReadFile(e.file)
				if err != nil {
					return nil, err
				}
				files[e.file] = string(text)
			}
			if n := strings.Count(files[e.file], e.old); n != 1 {
				return nil, fmt.Errorf("fault %q: %s has %d matches of %q, not one: bring scripts/mutants/faults.go up to date", f.name, e.file, n, e.old)
			}
			edited := strings.NewReplacer("ON", fmt.Sprintf("(mutant == %q)", f.name), "OLD", e.old).Replace(e.new)
			files[e.file] = strings.Replace(files[e.file], e.old, edited, 1)
			pkg := filepath.Dir(e.file)
			files[pkg+"/mutant.go"] = fmt.Sprintf(switchFile, filepath.Base(pkg))
		}
	}
	return files, nil
}
