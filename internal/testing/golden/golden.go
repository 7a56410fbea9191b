// Package golden pins stored formats in tests.
package golden

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Check compares got with the file testdata/name, and returns the file's content. It creates a file
// that is missing and fails, but never rewrites one: users have stored what it holds, so a change
// of format needs a new version and a new file beside the old.
func Check(t *testing.T, name string, got []byte) []byte {
	t.Helper()
	path := filepath.Join("testdata", name)
	want, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("created %s (%v): check it and commit it", path, os.WriteFile(path, got, 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("the stored form has changed from %s:\n got %s\nwant %s", path, got, want)
	}
	return want
}
