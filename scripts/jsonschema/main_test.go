package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/btmigrate/btmigrate/config"
)

const minimal = `
name: users
source: {project: demo, instance: demo, table: users_v1}
target: {project: demo, instance: demo, table: users_v2}
key: "{tenant}#{user}"
`

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func TestTheCommittedSchemaIsCurrentAndExplainsEveryKey(t *testing.T) {
	t.Chdir("../..")
	want := must(generate())(t)
	if !bytes.Equal(must(os.ReadFile(path))(t), want) {
		t.Errorf("%s is out of date: run `go run ./scripts/jsonschema`", path)
	}
	if bytes.Contains(want, []byte(`"description": ""`)) {
		t.Error("a field of package config has no comment, so its key has no description")
	}
}

// validate checks a file as an editor does.
func validate(t *testing.T, schema *jsonschema.Schema, text string) error {
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		t.Fatal(err)
	}
	asJSON := must(json.Marshal(document))(t)
	return schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(asJSON)))(t))
}

func TestTheSchemaAgreesWithTheLoader(t *testing.T) {
	t.Chdir("../..")
	schema := must(jsonschema.NewCompiler().Compile(path))(t)
	good := []string{
		minimal,
		minimal + "gates:\ntiming: {poll: }\n",
		minimal + "gates: {soak: 0, final_soak: 1h30m}\nexclude: {before: 2024-01-31}\n",
		minimal + "rollout: {waves: [{tenants: [007, no, true]}, {percent: 5%, max_size: 10GB}, {min_size: 1000}]}\n",
		string(must(os.ReadFile("config/testdata/full.yaml"))(t)),
	}
	for _, page := range must(filepath.Glob("docs/*.md"))(t) {
		for _, block := range strings.Split(string(must(os.ReadFile(page))(t)), "```yaml")[1:] {
			if text, _, _ := strings.Cut(block, "```"); strings.Contains(text, "\nname:") {
				good = append(good, text)
			}
		}
	}
	for _, text := range good {
		must(config.Parse([]byte(text)))(t)
		if err := validate(t, schema, text); err != nil {
			t.Errorf("%v, for:%s", err, text)
		}
	}
	for _, text := range []string{
		strings.Replace(minimal, "name: users", "", 1),
		strings.Replace(minimal, `key: "{tenant}#{user}"`, "", 1),
		strings.Replace(minimal, ", table: users_v2", "", 1),
		minimal + "gate: {}",
		minimal + "gates: {soak: 10}",
		minimal + "gates: {soak: 2d}",
		minimal + "guard: {min_requests: 1.5}",
		minimal + "exclude: {families: debug}",
		minimal + "rollout: {waves: [{rest: true, slices: 2}]}",
	} {
		_, refused := config.Parse([]byte(text))
		if err := validate(t, schema, text); err == nil || refused == nil {
			t.Errorf("the schema gives %v and the loader %v, for:%s", err, refused, text)
		}
	}
}
