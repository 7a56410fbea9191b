package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestEveryFaultStillFitsTheCode(t *testing.T) {
	t.Chdir("../..")
	if _, err := mutate(); err != nil {
		t.Error(err)
	}
}

// A test that the runner does not build would pass with any fault, which would then be reported as missed.
func TestEveryFaultNamesATestThatIsRun(t *testing.T) {
	sources := map[string][]byte{}
	for _, pkg := range testPackages {
		paths, _ := filepath.Glob(filepath.Join("..", "..", pkg, "*_test.go"))
		for _, path := range paths {
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			sources[pkg] = append(sources[pkg], source...)
		}
	}
	for _, f := range faults {
		if pkg := trialFor(f, "").pkg; f.test != "" && !bytes.Contains(sources[pkg], []byte("func "+f.test+"(")) {
			t.Errorf("fault %q: %s has no %s", f.name, pkg, f.test)
		}
	}
}
