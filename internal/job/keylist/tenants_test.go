package keylist_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/btmigrate/btmigrate/internal/job/keylist"
)

func TestTenantsAsPeopleExportThem(t *testing.T) {
	encoder := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder()
	utf16, err := encoder.String("tenant\tsize\r\nacme\t1\r\ncafé\t2\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct{ text, column string }{
		"one a line":      {text: " acme \n\n\tcafé"},
		"crlf and bom":    {text: "\ufeffacme\r\ncafé\r\n"},
		"cr":              {text: "acme\rcafé\r"},
		"quotes":          {text: "\"acme\"\n\"café\"\n"},
		"header":          {text: "Tenant ID\nacme\ncafé\n"},
		"columns":         {text: "id,tenant,note\n1,acme,\"a, b\nc\"\n,,\n2, café,\n"},
		"semicolons":      {text: "\"name\";\"size\"\n\"acme\";1,5\n\"café\";2\n"},
		"padded":          {text: "acme;;\ncafé;;\n"},
		"utf-16 tabs":     {text: utf16},
		"joined":          {text: "\ufefftenant\nacme\n\ufefftenant\ncafé\n"},
		"by heading":      {text: "id,Slug\n1,acme\n2,café\n", column: "slug"},
		"by number":       {text: "1,acme\n2,café\n", column: "2"},
		"json list":       {text: "[\n \"acme\",\n \"caf\\u00e9\"\n]\n"},
		"json objects":    {text: `[{"tenant_id":"acme","id":1},{"tenant_id":"café","id":2}]`},
		"json lines":      {text: "{\"tenant\":\"acme\"}\n{\"tenant\":\"café\"}\n"},
		"json with field": {text: `[{"slug":"acme"},{"slug":"café"}]`, column: "slug"},
	} {
		got, err := keylist.Tenants("-", strings.NewReader(c.text), c.column)
		if err != nil || !slices.Equal(got.Names, []string{"acme", "café"}) {
			t.Errorf("%s: got %q, %v", name, got.Names, err)
		}
	}
}

func TestOddTenantNamesStayAsTheyAre(t *testing.T) {
	for text, want := range map[string][]string{
		"\"a,b\"\no'neil\n":      {"a,b", "o'neil"},
		"{0b7e}\n007\n*\n":       {"{0b7e}", "007", "*"},
		"tenant\nname\n":         {"name"},
		"[12345678901234567890]": {"12345678901234567890"},
	} {
		got, err := keylist.Tenants("-", strings.NewReader(text), "")
		if err != nil || !slices.Equal(got.Names, want) {
			t.Errorf("%q: got %q, %v", text, got.Names, err)
		}
	}
}

func TestUnclearTenantsFilesNameTheLineAndTheCause(t *testing.T) {
	for _, c := range []struct{ text, column, want string }{
		{text: "acme,12\n", want: "line 1: there are several columns"},
		{text: "\nid,name\n1,acme\n", want: "line 2: the columns id, name could each hold"},
		{text: "Export\ntenant,size\nacme,1\n", want: "line 2: this looks like the header"},
		{text: "tenant,size\nacme,1\n,2\n", want: "line 3: the tenant's name is empty"},
		{text: "size,tenant\n1,200,acme\n", want: "line 2: there are more columns than in the header"},
		{text: "size,tenant\nacme\n", want: "line 2: there is no column 2"},
		{text: "acme\n\"globex\n", want: "line 2: extraneous or missing \""},
		{text: "'acme'\n", want: "line 1: \"'acme'\" is in single or curly quotes"},
		{text: "acme\ncaf\xe9\n", want: `line 2: "caf\xe9" is not plain UTF-8`},
		{text: "a\x00b\x00\n\x00", want: "is not plain UTF-8"},
		{text: "acme\u200b\n", want: "line 1: \"acme\\u200b\" has an invisible character"},
		{text: "tenant\n\"a\nb\"\n", want: `line 2: "a\nb" has a line break`},
		{text: "tenant\n", want: "the list is empty"},
		{text: "[]", want: "the list is empty"},
		{text: "a,b\n", column: "slug", want: "line 1: no column is headed slug"},
		{text: "[\"acme\",\n\"globex\",\n]", want: "line 3: not valid JSON"},
		{text: `["acme", null]`, want: "item 2 of the list: the tenant's name is empty"},
		{text: "{\"tenant\":\"a\"}\n{\"x\":1}", want: "line 2: none of the fields x"},
		{text: `{"tenants":["acme"]}`, want: "give the list alone"},
	} {
		_, err := keylist.Tenants("-", strings.NewReader(c.text), c.column)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}
