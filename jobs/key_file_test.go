package jobs_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
	"github.com/btmigrate/btmigrate/jobs"
)

func open(t *testing.T, text string, enc jobs.KeyEncoding) (jobs.KeyList, jobs.KeyReader) {
	t.Helper()
	src, err := jobs.KeyFile("-", strings.NewReader(text), enc)
	if err != nil {
		t.Fatal(err)
	}
	r, err := src.Open(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return src, r
}

func wantKeys(t *testing.T, r jobs.KeyReader, from, to int64, want []string) {
	t.Helper()
	var got []string
	err := r.Read(t.Context(), from, to, func(k string) error { got = append(got, k); return nil })
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("Read(%d, %d) = %q, %v; want %q", from, to, got, err, want)
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	want := []string{"a#1", "b c#é", "#d"}
	const clean = "a#1\nb c#é\n#d\n"
	utf16 := func(order unicode.Endianness) string {
		s, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	reference, _ := open(t, clean, jobs.Text)
	for name, text := range map[string]string{
		"crlf":       strings.ReplaceAll(clean, "\n", "\r\n"),
		"cr":         strings.ReplaceAll(clean, "\n", "\r"),
		"bom":        "\ufeff" + clean,
		"joined":     "\ufeffa#1\n\ufeffb c#é\n#d\n",
		"blank":      "\n" + strings.ReplaceAll(clean, "\n", "\n \t\n\n"),
		"no newline": strings.TrimSpace(clean),
		"utf-16le":   utf16(unicode.LittleEndian),
		"utf-16be":   utf16(unicode.BigEndian),
	} {
		t.Run(name, func(t *testing.T) {
			src, r := open(t, text, "")
			wantKeys(t, r, 0, r.Len(), want)
			if src.ID() != reference.ID() {
				t.Errorf("ID = %s, want %s", src.ID(), reference.ID())
			}
		})
	}
}

func TestBinaryKeys(t *testing.T) {
	want := []string{"\x00\xff\n", " a ", strings.Repeat("\x00", keylist.MaxKeyBytes)}
	_, r := open(t, " 00FF0a \n206120\n"+strings.Repeat("00", keylist.MaxKeyBytes), jobs.Hex)
	wantKeys(t, r, 0, 3, want)
	_, r = open(t, "AP8K\t\nIGEg\n", jobs.Base64)
	wantKeys(t, r, 0, 2, want[:2])
}

func TestBadFilesNameTheLine(t *testing.T) {
	for _, c := range []struct {
		enc        jobs.KeyEncoding
		text, want string
	}{
		{jobs.Text, "a\r\n\r\nb \r\n", `line 3: "b " begins or ends with white space`},
		{jobs.Text, "\u00a0a", "line 1: \"\\u00a0a\" begins or ends"},
		{jobs.Text, "a\ncaf\xe9", `line 2: "caf\xe9" is not plain UTF-8`},
		{jobs.Text, "a\x00b\x00", `line 1: "a\x00b\x00" is not plain UTF-8`},
		{jobs.Text, "a\n" + strings.Repeat("k", 4097), "line 2: the key has 4097 bytes"},
		{jobs.Text, "a\n" + strings.Repeat("k", 1<<20), "line 2: the line is too long"},
		{jobs.Hex, "00\nabc", `line 2: "abc" is not hex`},
		{jobs.Base64, "a#1", `line 1: "a#1" is not base64`},
		{jobs.Text, "\ufeff\r\n", "standard input: the list is empty"},
		{"rot13", "a", `unknown key encoding "rot13"`},
	} {
		_, err := jobs.KeyFile("-", strings.NewReader(c.text), c.enc)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %v, want %s", c.text, err, c.want)
		}
	}
	if _, err := jobs.KeyFile(filepath.Join(t.TempDir(), "none"), nil, ""); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("missing file: %v", err)
	}
}

func TestCRLFSplitAcrossReadsIsOneLineEnd(t *testing.T) {
	_, err := jobs.KeyFile("-", iotest.OneByteReader(strings.NewReader("abc\r\nb\r\n\xff")), jobs.Text)
	if err == nil || !strings.Contains(err.Error(), "line 3:") {
		t.Errorf("got %v, want an error on line 3", err)
	}
}

func TestRangesSurviveAnEditOfTheFile(t *testing.T) {
	var keys []string
	for i := range 3072 {
		keys = append(keys, fmt.Sprint("key", i))
	}
	path, tmp := filepath.Join(t.TempDir(), "keys"), t.TempDir()
	t.Setenv("TMPDIR", tmp)
	if err := os.WriteFile(path, []byte(strings.Join(keys, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	src, err := jobs.KeyFile(path, nil, jobs.Text)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	r, err := src.Open(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	var wg sync.WaitGroup
	for _, c := range [][2]int64{{0, 3072}, {1023, 1025}, {1024, 1024}, {2048, 2049}, {3071, 3072}, {3072, 3072}} {
		wg.Go(func() { wantKeys(t, r, c[0], c[1], keys[c[0]:c[1]]) })
	}
	wg.Wait()
	if left, _ := os.ReadDir(tmp); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestReadStops(t *testing.T) {
	_, r := open(t, "a\nb\n", jobs.Text)
	stop := errors.New("stop")
	yield := func(string) error { return stop }
	if err := r.Read(t.Context(), 0, 2, yield); !errors.Is(err, stop) {
		t.Errorf("yield's error: %v", err)
	}
	for _, c := range [][2]int64{{-1, 1}, {2, 1}, {0, 3}} {
		if err := r.Read(t.Context(), c[0], c[1], yield); err == nil || errors.Is(err, stop) {
			t.Errorf("range %v: %v", c, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.Read(ctx, 0, 2, yield); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	r.Close()
	if err := r.Read(t.Context(), 0, 2, yield); !errors.Is(err, os.ErrClosed) {
		t.Errorf("closed: %v", err)
	}
}

func TestState(t *testing.T) {
	golden, err := os.ReadFile("testdata/state.v1.json")
	if err != nil {
		t.Fatal(err)
	}
	src, r := open(t, "a\nb\n", jobs.Text)
	if got := string(r.State()) + "\n"; got != string(golden) {
		t.Errorf("State = %s, want %s", got, golden)
	}
	r.Close()
	if r, err = src.Open(t.Context(), golden); err != nil {
		t.Fatal(err)
	}
	wantKeys(t, r, 1, 2, []string{"b"})
	if _, err := src.Open(t.Context(), []byte(`{"version":2}`)); err == nil ||
		!strings.Contains(err.Error(), "version 2") {
		t.Errorf("later version: %v", err)
	}
	for _, text := range []string{"b\na\n", "ab\n"} {
		other, _ := open(t, text, jobs.Text)
		if _, err := other.Open(t.Context(), golden); !errors.Is(err, keylist.ErrOtherList) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
