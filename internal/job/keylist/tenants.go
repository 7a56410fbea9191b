package keylist

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

// maxTenantsBytes is the largest tenants file, which is held in memory.
const maxTenantsBytes = 64 << 20

// Headings that mark the column of tenants, as [plain] spells them. The first kind wins over the second.
var (
	tenantHeadings = []string{"tenant", "tenants", "tenantid", "tenantname"}
	likelyHeadings = []string{
		"id", "name", "customerid", "customername", "accountid", "accountname", "orgid", "orgname",
	}
)

// TenantList is what a tenants file holds.
type TenantList struct {
	Names []string
	// Heading is that of the column which held the names. It is empty if the file has none.
	Heading string
}

// Tenants reads a file of tenant names: one a line, a table with commas, semicolons or tabs, or JSON.
// The path "-" means stdin. column is the heading or the number of the names' column, and may be empty
// if the file leaves no doubt. A file that does is an error, with the line.
func Tenants(path string, stdin io.Reader, column string) (list TenantList, err error) {
	err = withInput(path, stdin, func(name string, r io.Reader) error {
		content, err := readText(r)
		if err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
		if startsWithJSON(content) {
			list, err = tenantsFromJSON(content, column)
		} else {
			list, err = tenantsFromTable(content, column)
		}
		if err != nil {
			return fmt.Errorf("%s, %w", name, err)
		}
		if len(list.Names) == 0 {
			return fmt.Errorf("%s: %w", name, ErrEmpty)
		}
		return nil
	})
	return list, err
}

// tidyText also drops the byte-order mark that each part keeps when files are joined with cat.
var tidyText = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "")

func readText(r io.Reader) (string, error) {
	decoded := transform.NewReader(r, textunicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(decoded, maxTenantsBytes+1))
	if len(data) > maxTenantsBytes {
		return "", fmt.Errorf("the list is larger than %d MiB", maxTenantsBytes>>20)
	}
	return tidyText.Replace(string(data)), err
}

// startsWithJSON tells a JSON list or object from a name such as {0b7e}.
func startsWithJSON(content string) bool {
	tokens := json.NewDecoder(strings.NewReader(content))
	first, _ := tokens.Token() // nil after an error
	if _, opens := first.(json.Delim); !opens {
		return false
	}
	_, err := tokens.Token()
	return err == nil
}

// plain makes "Tenant ID", "tenant_id" and "tenantId" one heading.
func plain(heading string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, heading)
}

// headedColumn returns the index of the heading that marks the tenants, or -1 if none does.
func headedColumn(headings []string, column string) (int, error) {
	kinds := [][]string{tenantHeadings, likelyHeadings}
	if column != "" {
		kinds = [][]string{{plain(column)}}
	}
	for _, kind := range kinds {
		var matches []string
		for _, heading := range headings {
			if slices.Contains(kind, plain(heading)) {
				matches = append(matches, heading)
			}
		}
		if len(matches) > 1 {
			return 0, fmt.Errorf("the columns %s could each hold the tenants: choose one with --tenants-column",
				text.Some(matches))
		}
		if len(matches) == 1 {
			return slices.Index(headings, matches[0]), nil
		}
	}
	return -1, nil
}

// columnNumber returns the index that column gives, if it is a number.
func columnNumber(column string) (index int, ok bool) {
	n, err := strconv.Atoi(column)
	return n - 1, err == nil && n > 0
}

// checkName refuses what is surely not the name that was meant.
func checkName(name string) error {
	if name == "" {
		return errors.New("the tenant's name is empty")
	}
	if strings.ContainsAny(name, "\n\x1b") {
		return fmt.Errorf("%.60q has a line break or a colour code: remove it", name)
	}
	if err := CheckText(name); err != nil {
		return err
	}
	if strings.ContainsFunc(name, func(r rune) bool { return r == '\u200b' || r == '\u2060' }) {
		return fmt.Errorf("%+.60q has an invisible character: remove it", name)
	}
	const quotes = "'‘’“”"
	if strings.TrimLeft(name, quotes) != name && strings.TrimRight(name, quotes) != name {
		return fmt.Errorf("%.60q is in single or curly quotes: remove them, or use plain double quotes", name)
	}
	return nil
}

func onLine(n int, err error) error { return fmt.Errorf("line %d: %w", n, err) }
