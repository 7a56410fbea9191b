package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// maxFileBytes leaves room for waves that list 100,000 tenants by name.
const maxFileBytes = 4 << 20

// Load reads the file at path as [Parse] does, and names it in errors.
func Load(path string) (Config, error) {
	data, err := readFile(path)
	if err != nil {
		return Config{}, &problem{err: err}
	}
	c, err := Parse(data)
	if p, ok := errors.AsType[*problem](err); ok {
		p.file = path
	}
	return c, err
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path) //nolint:gosec // the caller chooses the file
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// Parse reads the text of a migration.yaml and returns it [Config.Resolved]. An unknown or repeated
// key is an error; every error wraps [ErrInvalid] and gives its line where there is one.
//
// Defaults that come from other fields, such as the control table's, are filled in by then and do
// not follow later changes to those fields.
func Parse(data []byte) (Config, error) {
	root, err := document(data)
	if err != nil {
		return Config{}, err
	}
	c, d := Default(), decoder{lines: make(map[string]int)}
	if err := d.decode(root, reflect.ValueOf(&c).Elem(), ""); err != nil {
		return Config{}, err
	}
	c, err = c.Resolved()
	if err == nil {
		// A slip in the year would leave out everything that is being written now.
		err = check(!c.Exclude.Before.After(time.Now()), "exclude.before",
			"%s is in the future", c.Exclude.Before.Format(time.RFC3339))
	}
	if p, ok := errors.AsType[*problem](err); ok {
		p.line = d.lineOf(p.path)
		return Config{}, p
	}
	return c, err
}

// document returns the root of the one YAML document in data.
func document(data []byte) (*yaml.Node, error) {
	if len(data) > maxFileBytes {
		return nil, problemf("", "the file is larger than %d MiB", maxFileBytes>>20)
	}
	var root *yaml.Node
	for stream := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		err := stream.Decode(&doc)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, problemf("", "the file is empty: it needs at least name, source, target and key")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(err, data)
		case len(doc.Content) == 0 || isNull(doc.Content[0]): // a stray "---"
		case root != nil:
			return nil, &problem{
				line: doc.Line, err: errors.New("a second YAML document starts here; a file describes one migration"),
			}
		default:
			root = doc.Content[0]
		}
	}
}

func syntaxError(err error, data []byte) error {
	p := &problem{}
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(cause, "line %d:", &p.line); err == nil {
		_, cause, _ = strings.Cut(cause, ": ")
	}
	// The parser's words rarely name these slips, and its line is often the one after.
	for _, slip := range []struct{ text, advice string }{
		{"key: {", "a key template needs quotes around it"},
		{"\t", "it has a tab; indent with spaces"},
		{"\u00a0", "it has a no-break space; use a plain one"},
	} {
		if before, _, found := bytes.Cut(data, []byte(slip.text)); found {
			cause += fmt.Sprintf(" (see line %d: %s)", 1+bytes.Count(before, []byte("\n")), slip.advice)
		}
	}
	p.err = errors.New("not valid YAML: " + cause)
	return p
}
