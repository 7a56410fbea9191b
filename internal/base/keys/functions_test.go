package keys_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/btmigrate/btmigrate/internal/base/keys"
)

func TestAReversedFieldIsReadForwards(t *testing.T) {
	template := parse(t, "{reverse(tenant)}#a{reverse(id):3}")
	for field, want := range map[string]string{"tenant": "acme", "id": "123"} {
		if got, fits := template.Field("emca#a321", field); got != want || !fits {
			t.Errorf("%s is %q, %v", field, got, fits)
		}
	}
	if prefix, _ := template.PrefixFor("tenant", "acme"); prefix != "emca#a" {
		t.Errorf("the tenant's prefix is %q", prefix)
	}
	if tenant, _ := template.Fixed("emca#a", "tenant"); tenant != "acme" {
		t.Errorf("the prefix fixes %q", tenant)
	}
	if template.CheckValue("tenant", "a#") == nil || template.CheckValue("tenant", "#a") != nil {
		t.Error("what ends the field is not looked for in its reversed text")
	}
}

func TestASaltHashesItsFieldsJoinedByAZeroByte(t *testing.T) {
	template := parse(t, "{hash(day, user)%256}{user}#{day}")
	if got := template.String(); got != "{hash(day,user)%256}{user}#{day}" {
		t.Errorf("the canonical text is %s", got)
	}
	for _, user := range []string{"ann", "", strings.Repeat("long", 100)} {
		salt := xxhash.Sum64String("7\x00"+user) % 256
		if !template.Fits(fmt.Sprintf("%03d%s#7", salt, user)) || template.Fits(fmt.Sprintf("%03d%s#7", salt^1, user)) {
			t.Errorf("the salt of %q is not %d", user, salt)
		}
	}
}

func TestMistakesInFunctions(t *testing.T) {
	for text, cause := range map[string]string{
		"{hash(a,b)%8}{a}":   "hashes {b}, which is not in",
		"{hash(a,a)%8}{a}":   "has a twice",
		"{reverse(a)}#{a}":   "{a} is repeated",
		"{reverse(a,b)}":     "is not {name}",
		"{reverse(a)}{b}":    "nothing marks where {reverse(a)} ends",
		"{hash(a,)%8}#{a}":   "is not {name}",
		"{reverse(a):0}#{b}": "a width is 1 to",
	} {
		if _, err := keys.Parse(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v, want %q", text, err, cause)
		}
	}
}
