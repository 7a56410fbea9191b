package config_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/btmigrate/btmigrate/config"
)

func TestMistakesInShapesAndTenants(t *testing.T) {
	const tables = "name: n\nsource: {project: p, instance: i, table: a}\ntarget: {project: p, instance: i, table: b}\n"
	for body, cause := range map[string]string{
		`shapes: [{key: "a{x}", layout: {key: "b{x}"}}, {key: "b{x}"}]`:          `a key like "b" fits both b{x} and b{x}`,
		`shapes: [{key: "a{x}", layout: {key: "{hash(x)%4}{x}"}}, {key: "{x}"}]`: `a key like "0" fits both`,
		`shapes: [{key: "{row}"}, {key: "a{x}"}]`:                                "no row has the shape a{x}",
		`shapes: [{key: "a{x}"}, {key: "b{x"}]`:                                  "shapes[1].key",
		"key: \"{x}\"\nshapes: [{key: \"a{x}\"}]":                                "takes the place of `key`",
		`key: "{reverse(x)}"`:                                                    "only the target's key",
		"key: \"{tenant}#{x}\"\ntenant: \"{hash(x)%4}\"":                         "has a {tenant} already",
		"key: \"{x}\"\ntenant: \"{hash(y)%4}\"":                                  "must follow from the row key alone",
		"key: \"{x}\"\ntenant: \"{x}\"":                                          "call it {tenant} in the key",

		"key: \"{x}#{y}\"\nlayout: {kind: pack, key: \"{x}#\"}\ntenant: \"{hash(y)%4}\"":                    "drops {y}",
		`shapes: [{key: "a{x}", layout: {kind: pack, key: "a{x}", options: {version: "1"}}}, {key: "{x}"}]`: "only version 2",
	} {
		_, err := config.Parse([]byte(tables + body))
		if !errors.Is(err, config.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v, want %q", body, err, cause)
		}
	}
}
