package text_test

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unicode"

	"github.com/btmigrate/btmigrate/internal/base/text"
)

var hostile = []string{
	"plain", "", "*", "a b", "it's", `"q"\`, "$(echo hi)", "é<b>", "\x1b[2J\r\n", "\xff%41", "\u202egnp", "'\t!",
}

func TestAnyBytesSurviveJSON(t *testing.T) {
	type record struct {
		One  text.Bytes
		Many text.List
	}
	for _, s := range hostile {
		var got record
		want := record{text.Bytes(s), hostile}
		data, err := json.Marshal(want)
		if err != nil || json.Unmarshal(data, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q came back as %q (%v)", want, got, err)
		}
	}
}

func TestShownNamesArePrintableAndDistinct(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range append(hostile, `"a b"`) {
		shown := text.Show(s)
		if seen[shown] || strings.ContainsFunc(shown+text.Arg(s), func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q is shown as %q", s, shown)
		}
		seen[shown] = true
	}
}

func TestASuggestedArgumentReachesTheCommandUnchanged(t *testing.T) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip("needs bash")
	}
	for _, s := range hostile {
		cmd := exec.Command(bash, "-c", "printf %s "+text.Arg(s))
		cmd.Env = []string{"LC_ALL=C"}
		if got, err := cmd.Output(); err != nil || string(got) != s {
			t.Errorf("%s gives %q, want %q (%v)", text.Arg(s), got, s, err)
		}
	}
}
