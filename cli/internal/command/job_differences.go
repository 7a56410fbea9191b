package command

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/btmigrate/btmigrate/cli/internal/output"
	"github.com/btmigrate/btmigrate/internal/base/text"
	"github.com/btmigrate/btmigrate/jobs"
)

// differences keeps the first that a sweep finds, and writes them all to the file of --out.
type differences struct {
	mu    sync.Mutex
	first []jobs.Difference
	file  *os.File
	err   error
}

// differenceLine is a line of that file. KeyHex is what --keys-encoding hex reads.
type differenceLine struct {
	Key      output.Name         `json:"key"`
	KeyHex   string              `json:"key_hex"`
	Tenant   output.Name         `json:"tenant"`
	Kind     jobs.DifferenceKind `json:"kind"`
	Repaired bool                `json:"repaired"`
}

// open empties the file, unless the sweep is resumed and will not find its earlier differences again.
func (d *differences) open(path string, resumed bool, inputs ...string) (err error) {
	out, _ := os.Stat(path) // SameFile takes nil for a different file
	for _, input := range inputs {
		if in, _ := os.Stat(input); os.SameFile(in, out) {
			return fmt.Errorf("%s is one of this command's inputs", text.Show(path))
		}
	}
	mode := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if !resumed {
		mode |= os.O_TRUNC
	}
	d.file, err = os.OpenFile(path, mode, 0o600) //nolint:gosec // the operator chooses the file
	return err
}

// add writes without a buffer, so that a kill loses no line that a checkpoint has passed.
func (d *differences) add(found jobs.Difference) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.first) < shownKeys {
		d.first = append(d.first, found)
	}
	if d.file != nil && d.err == nil {
		d.err = json.NewEncoder(output.JSON(d.file)).Encode(differenceLine{
			output.Name(found.Key), hex.EncodeToString([]byte(found.Key)), output.Name(found.Tenant), found.Kind, found.Repaired,
		})
	}
}

func (d *differences) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := cmp.Or(d.err, d.file.Close()); err != nil {
		return fmt.Errorf("the list of differences is incomplete: %w", err)
	}
	return nil
}

func (d *differences) print(w io.Writer, total int64, out string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := output.NewTable(w)
	for _, found := range d.first {
		note := ""
		if found.Repaired {
			note = "repaired"
		}
		t.Row("  "+found.Kind, text.Show(found.Key), note)
	}
	t.Flush()
	switch more := total - int64(len(d.first)); {
	case out != "" && total > 0:
		fmt.Fprintf(w, "The differing keys are in %s.\n", text.Show(out))
	case more > 0 && len(d.first) > 0:
		fmt.Fprintf(w, "  and %s more; --out FILE lists them all\n", humanize.Comma(more))
	}
}
