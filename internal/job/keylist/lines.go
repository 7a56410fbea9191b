package keylist

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLineBytes = 4 * MaxKeyBytes // room for the longest key in hex

// EachLine visits the lines that are not blank, and adds the file and line to any error.
func EachLine(path string, stdin io.Reader, visit func(line string) error) error {
	return withInput(path, stdin, func(name string, r io.Reader) error { return scanLines(name, r, visit) })
}

// withInput calls read with the file at path, or with stdin for "-", and its name for errors.
func withInput(path string, stdin io.Reader, read func(name string, r io.Reader) error) error {
	if path == "-" {
		if stdin == nil {
			return errors.New("there is no standard input to read the list from")
		}
		return read("standard input", stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return read(path, f)
}

func scanLines(name string, r io.Reader, visit func(line string) error) error {
	lines := bufio.NewScanner(transform.NewReader(r, textunicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitLines)
	n, empty := 1, true
	for ; lines.Scan(); n++ {
		// Files joined with cat keep a byte-order mark at the start of each part.
		line := strings.TrimPrefix(lines.Text(), "\ufeff")
		if strings.TrimSpace(line) == "" {
			continue
		}
		empty = false
		if err := visit(line); err != nil {
			return fmt.Errorf("%s, line %d: %w", name, n, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%s, line %d: the line is too long: a row key has at most %d bytes", name, n, MaxKeyBytes)
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("read %s: %w", name, err)
	}
	if empty {
		return fmt.Errorf("%s: %w", name, ErrEmpty)
	}
	return nil
}

// splitLines is a [bufio.SplitFunc] for lines that end in LF, CRLF or CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	i := bytes.IndexAny(data, "\r\n")
	switch {
	case i < 0:
		return bufio.ScanLines(data, atEOF)
	case bytes.HasPrefix(data[i:], []byte("\r\n")):
		return i + 2, data[:i], nil
	case data[i] == '\r' && i+1 == len(data) && !atEOF:
		return 0, nil, nil // an LF may follow
	}
	return i + 1, data[:i], nil
}

// CheckText catches files in other character sets, whose bytes would name the wrong rows.
func CheckText(line string) error {
	if !utf8.ValidString(line) ||
		strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return fmt.Errorf("%.60q is not plain UTF-8 text: save the file as UTF-8", line)
	}
	return nil
}
