package text

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Encoding is a way to write a name or a key of any bytes. The zero value means [Plain].
type Encoding string

// The encodings. Percent is that of results in JSON.
const (
	Plain   Encoding = "text"
	Hex     Encoding = "hex"
	Base64  Encoding = "base64"
	Percent Encoding = "percent"
)

// Encodings lists the names of all.
func Encodings() []string {
	return []string{string(Plain), string(Hex), string(Base64), string(Percent)}
}

// IsPlain reports whether e leaves text as it is.
func (e Encoding) IsPlain() bool { return e == "" || e == Plain }

// Check returns an error if there is no such encoding.
func (e Encoding) Check() error {
	_, err := e.Decode("")
	return err
}

// Decode returns the bytes that written stands for. Base64 may do without its padding.
func (e Encoding) Decode(written string) (decoded string, err error) {
	var raw []byte
	switch e {
	case "", Plain:
		return written, nil
	case Hex:
		raw, err = hex.DecodeString(written)
		decoded = string(raw)
	case Base64:
		raw, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(written, "="))
		decoded = string(raw)
	case Percent:
		decoded, err = url.PathUnescape(written)
	default:
		return "", fmt.Errorf("the encodings are text, hex, base64 and percent, not %.60q", string(e))
	}
	if err != nil {
		return "", fmt.Errorf("%.60q is not %s: %w", written, e, err)
	}
	return decoded, nil
}

// Encode is the inverse of [Encoding.Decode].
func (e Encoding) Encode(s string) string {
	switch e {
	case Hex:
		return hex.EncodeToString([]byte(s))
	case Base64:
		return base64.StdEncoding.EncodeToString([]byte(s))
	case Percent:
		return escape(s)
	default:
		return s
	}
}

// everyone is the name that stands for all tenants. It is written so in every encoding.
const everyone = "*"

// EncodeTenant is [Encoding.Encode] for a tenant's name.
func (e Encoding) EncodeTenant(name string) string {
	if name == everyone {
		return name
	}
	return e.Encode(name)
}

// DecodeTenants is [Encoding.Decode] for tenants' names. It does not change written.
func (e Encoding) DecodeTenants(written []string) (names []string, err error) {
	if e.IsPlain() {
		return written, nil
	}
	for _, name := range written {
		if name != everyone {
			if name, err = e.Decode(name); err != nil {
				return nil, err
			}
		}
		names = append(names, name)
	}
	return names, e.Check()
}

// IsBinary reports whether s has bytes that nobody can type. No argument of a command can hold a zero byte at all.
func IsBinary(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) })
}
