package config_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
)

const binaryKeyed = `name: tsdb
source: {project: p, instance: i, table: a}
target: {project: p, instance: i, table: b}
key: "{tenant:3}{hour:4}{tags}"
`

func TestBadRenamesAndEncodingsAreRefused(t *testing.T) {
	for more, cause := range map[string]string{
		"rename: {families: {f: x, g: x}}":                                            "f and g would both be stored as x",
		"rename: {families: {f: g, g: g}}":                                            "cannot be merged",
		"rename: {families: {f: _btm}}":                                               "reserved",
		"rename: {families: {f: 'a b'}}":                                              "not a family name",
		"rename: {families: {f: g}}\nexclude: {families: [f]}":                        "f is excluded",
		"rename: {families: {f: g}}\nlayout: {kind: pack, key: '{tenant:3}{hour:4}'}": "only the layout copy",
		"rollout: {waves: [{tenants: [00000], encoding: hex}]}":                       `"00000" is not hex`,
		"rollout: {waves: [{rest: true, encoding: utf8}]}":                            "the encodings are",
		"rollout: {waves: [{tenants: [abc]}, {tenants: [616263], encoding: hex}]}":    "already in wave",
	} {
		_, err := config.Parse([]byte(binaryKeyed + more))
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v, want %q", more, err, cause)
		}
	}
}

func TestAWaveNamesBinaryTenants(t *testing.T) {
	cfg, err := config.Parse([]byte(binaryKeyed + "rollout: {waves: [{tenants: [000001, 0000ff], encoding: hex}]}"))
	if err == nil {
		cfg, err = cfg.Resolved()
	}
	if err != nil {
		t.Fatal(err)
	}
	if got := cfg.Rollout.Waves[0].Tenants; !slices.Equal(got, []string{"\x00\x00\x01", "\x00\x00\xff"}) {
		t.Errorf("got %q", got)
	}
}
