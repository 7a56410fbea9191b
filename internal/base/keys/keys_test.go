package keys_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/internal/base/keys"
)

func parse(t testing.TB, text string) *keys.Template {
	t.Helper()
	tmpl, err := keys.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return tmpl
}

func TestParseRefuses(t *testing.T) {
	var many string
	for i := range keys.MaxParts + 1 {
		many += fmt.Sprintf("{f%d}#", i)
	}
	for text, want := range map[string]string{
		"":                                   "position 1: no field",
		"plain":                              "no field",
		"{a}{b}":                             "position 4: nothing marks where {a} ends",
		"{a}{b:2}":                           "nothing marks where {a} ends",
		"{a}{hash(a)%2}":                     "nothing marks where {a} ends",
		"{a}#{a}":                            "position 5: field {a} is repeated",
		"x{a":                                "position 2: { is never closed",
		"{a}#}":                              "position 5: } closes no field",
		"{}":                                 "is not {name}",
		"{ a }":                              "is not {name}",
		"{a:-1}":                             "is not {name}",
		"{a:0}":                              "a width is 1 to 4096",
		"{a:99999999999999999999}":           "a width is 1 to 4096",
		"{a:4000}{b:97}":                     "shortest key has 4097 bytes",
		`{a}\n`:                              "position 4: bad escape",
		`{a}\`:                               "bad escape",
		`{a}\x4`:                             "bad escape",
		`{a}\y41`:                            "bad escape",
		"{hash(a)%1}{a}":                     "2 to 256 buckets",
		"{hash(a)%257}{a}":                   "2 to 256 buckets",
		"x{hash(b)%2}{a}":                    "position 2: the salt hashes {b}",
		"{hash(a)%2}{hash(a)%3}{a}":          "a second salt",
		many:                                 "more than 16 fields",
		"{a}" + strings.Repeat("x", 1<<20):   "the limit is 4096",
		"{a}" + strings.Repeat("\xff", 2000): "once escaped",
	} {
		if _, err := keys.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%.40q) = %v, want %q", text, err, want)
		}
	}
}

func TestStringIsCanonical(t *testing.T) {
	for text, want := range map[string]string{
		"{tenant}#{user}#":    "{tenant}#{user}#",
		`\x41{a:08}\xFF`:      `A{a:8}\xff`,
		`\x7b{a}\x7d\x5c`:     `{{{a}}}\\`,
		"é{hash(a)%016}\n{a}": `\xc3\xa9{hash(a)%16}\x0a{a}`,
	} {
		if got := parse(t, text).String(); got != want {
			t.Errorf("%q prints as %q, want %q", text, got, want)
		}
	}
}

func TestFieldFixedAndClosed(t *testing.T) {
	const none = "-"
	for _, c := range []struct {
		template, key, field, fixed string
		closed                      bool
	}{
		{"{t}#{u}#{p}", "a#b#c#d", "a", "a", true},
		{"{t}#{u}#{p}", "##", "", "", true},
		{"{t}#{u}#{p}", "a#b", none, "a", false},
		{"{t}#{u}#{p}", "a", none, none, false},
		{"{u}#{t}", "a#b#c", "b#c", none, true},
		{"{u}#{t}#", "a#b#", "b", "b", false},
		{"{u}#{t}#", "a#b#c", none, "b", false},
		{"{t}::{u}", "a:", none, none, false},
		{"{t}::{u}", "a:::b", "a", "a", true},
		{"v1/{t}/{u}", "v2/a/b", none, none, false},
		{"{u:2}{t:2}", "ab#\xff", "#\xff", "#\xff", false},
		{"{u:2}{t:2}", "abcde", none, "cd", false},
		{"{u:2}{t:2}", "abc", none, none, false},
		{"{t:2}#{u}", "abXc", none, none, false},
		{`{t}\x00{u}`, "\xfe\x00\x00", "\xfe", "\xfe", true},
		{"{u}", "a", "", none, true},
		{"{hash(t)%8}{t}", "3a", "a", none, false},
		{"{hash(t)%8}{t}#{u}", "3a#", "a", "a", true},
		{"{hash(t)%8}{t}#{u}", "4a#", none, "a", false},
	} {
		tmpl := parse(t, c.template)
		show := func(value string, ok bool) string {
			if !ok {
				return none + value
			}
			return value
		}
		if got := show(tmpl.Field(c.key, "t")); got != c.field || tmpl.Fits(c.key) != (got != none) {
			t.Errorf("%s: Field(%q) = %q, want %q", tmpl, c.key, got, c.field)
		}
		if got := show(tmpl.Fixed(c.key, "t")); got != c.fixed {
			t.Errorf("%s: Fixed(%q) = %q, want %q", tmpl, c.key, got, c.fixed)
		}
		if got := tmpl.Closed(c.key); got != c.closed {
			t.Errorf("%s: Closed(%q) = %v", tmpl, c.key, got)
		}
	}
}

func TestPrefixFor(t *testing.T) {
	for _, c := range []struct{ template, value, want string }{
		{"v/{t}#{u}", "a", "v/a#"},
		{"{t:2}{u}", "ab", "ab"},
		{"{t:2}{u}", "a", ""},
		{"{t}#{u}", "a#", ""},
		{"{u}#{t}#", "a", ""},
		{"{t}", "a", ""},
		{"{hash(t)%2}{t}#", "a", ""},
	} {
		if got, ok := parse(t, c.template).PrefixFor("t", c.value); got != c.want || ok != (c.want != "") {
			t.Errorf("%s: PrefixFor(%q) = %q, %v", c.template, c.value, got, ok)
		}
	}
}

func TestCheckValueAcceptsExactlyWhatReadsBack(t *testing.T) {
	words := []string{""}
	for i := 0; len(words[i]) < 5; i++ {
		words = append(words, words[i]+"a", words[i]+"b")
	}
	for _, after := range words[1:] {
		tmpl := parse(t, "{t}"+after+"{u}")
		for _, value := range words {
			got, _ := tmpl.Field(value+after, "t")
			if err := tmpl.CheckValue("t", value); (err == nil) != (got == value) {
				t.Fatalf("%s: %q reads back as %q, but CheckValue says %v", tmpl, value, got, err)
			}
		}
	}
	if parse(t, "{t}").CheckValue("u", "a") == nil || parse(t, "{t}").CheckValue("t", strings.Repeat("a", 4097)) == nil {
		t.Error("accepted an unknown field or an oversized value")
	}
}

// The salt is part of every stored key. XXH64 with seed 0 gives ef46db3751d8e999 for "",
// d24ec4f1a98c6e5b for "a" and 44bc2cf5ad770999 for "abc".
func TestSaltIsPinned(t *testing.T) {
	var got strings.Builder
	for _, n := range []int{2, 8, 10, 11, 100, 256} {
		salt := parse(t, fmt.Sprintf("{hash(u)%%%d}{u}", n)).Parts()[0]
		for _, value := range []string{"", "a", "abc", "user-42", "\x00\xff"} {
			fmt.Fprintf(&got, "%d %q %s\n", n, value, salt.Salt(&keys.Values{value}, []int{0}))
		}
	}
	want, err := os.ReadFile("testdata/salts.golden")
	if err != nil || got.String() != string(want) {
		t.Errorf("salts differ from the golden file (%v):\n%s", err, &got)
	}
}

func TestFieldDoesNotAllocate(t *testing.T) {
	tmpl := parse(t, "{tenant}#{user}#{period}")
	if n := testing.AllocsPerRun(10, func() { tmpl.Field("acme#ann#2026-01", "user") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzTemplate(f *testing.F) {
	f.Add("{tenant}#{user}#{period}", "a#b#c")
	f.Add(`{{{a:2}}}\x00{b}##`, "{ab}\x00c##")
	f.Add("{hash(t)%8}{t}#{u}", "3a#b")
	f.Fuzz(func(t *testing.T, text, key string) {
		tmpl, err := keys.Parse(text)
		if err != nil {
			return
		}
		again := parse(t, tmpl.String())
		if again.String() != tmpl.String() || again.Fits(key) != tmpl.Fits(key) {
			t.Fatalf("%q and its canonical form %q differ", text, tmpl)
		}
		if tmpl.Closed(key) && !tmpl.Fits(key+key+"#") {
			t.Fatal("a longer key with a closed prefix does not fit")
		}
		var v keys.Values
		if !tmpl.Split(key, &v) {
			return
		}
		rebuilt := tmpl.Lead()
		for i, p := range tmpl.Parts() {
			rebuilt += v[i] + p.After
			if !p.Holds(v[i]) {
				t.Fatalf("%s does not hold its own value %q", &p, v[i])
			}
			if fixed, ok := tmpl.Fixed(key[:len(key)/2], p.Name); ok && !p.IsSalt() && fixed != v[i] {
				t.Fatalf("a prefix fixes %s at %q, but the key has %q", &p, fixed, v[i])
			}
		}
		if rebuilt != key {
			t.Fatalf("the fields of %q make %q", key, rebuilt)
		}
	})
}

func BenchmarkField(b *testing.B) {
	tmpl := parse(b, "{tenant}#{user}#{period}")
	for b.Loop() {
		tmpl.Field("acme#user-00042#2026-01", "tenant")
	}
}
