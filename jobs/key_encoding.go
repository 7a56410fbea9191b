package jobs

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

// KeyEncoding is how a file spells its keys. The zero value means Text.
type KeyEncoding string

// The encodings of a key file. Hex and Base64 (standard alphabet, padded) can spell any key.
const (
	Text   KeyEncoding = "text"
	Hex    KeyEncoding = "hex"
	Base64 KeyEncoding = "base64"
)

// decoder returns the function that turns a line into its key.
func (e KeyEncoding) decoder() (func(line string) (string, error), error) {
	switch e {
	case "", Text:
		return decodeText, nil
	case Hex:
		return e.binary(hex.DecodeString), nil
	case Base64:
		return e.binary(base64.StdEncoding.DecodeString), nil
	}
	return nil, fmt.Errorf("unknown key encoding %q: use text, hex or base64", string(e))
}

func (e KeyEncoding) binary(decode func(string) ([]byte, error)) func(string) (string, error) {
	return func(line string) (string, error) {
		key, err := decode(strings.TrimSpace(line))
		if err != nil {
			return "", fmt.Errorf("%.60q is not %s: %w", line, e, err)
		}
		return string(key), nil
	}
}

// decodeText refuses white space around a key. It may be an editor's leftover or the padding of a
// fixed-width field, and the wrong guess would silently name another row.
func decodeText(line string) (string, error) {
	if err := keylist.CheckText(line); err != nil {
		return "", fmt.Errorf("%w, or list binary keys in hex or base64", err)
	}
	if line != strings.TrimSpace(line) {
		return "", fmt.Errorf(
			"%.60q begins or ends with white space: remove it, or list the keys in hex or base64 if it is part of the key", line)
	}
	return line, nil
}
