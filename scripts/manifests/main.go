// Command manifests checks Kubernetes and Argo manifests against the schemas that those projects publish. It
// refuses unknown fields, which the schemas themselves allow.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// The schemas are files in these modules. None of their code is built.
var sources = map[string]string{
	"k8s.io/kubernetes@v1.37.2":                    "api/openapi-spec/swagger.json",
	"github.com/argoproj/argo-workflows/v4@v4.0.5": "api/jsonschema/schema.json",
}

type object = map[string]any

// checker knows where the schema of each "apiVersion kind" is.
type checker struct {
	compiler *jsonschema.Compiler
	byKind   map[string]string
}

func main() {
	log.SetFlags(0)
	c := checker{compiler: jsonschema.NewCompiler(), byKind: map[string]string{}}
	c.compiler.DefaultDraft(jsonschema.Draft7)
	for module, file := range sources {
		if err := c.load(module, file); err != nil {
			log.Fatalf("%s: %v", module, err)
		}
	}
	for _, path := range os.Args[1:] {
		manifest, err := os.ReadFile(path)
		if err == nil {
			err = c.check(path, string(manifest))
		}
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
	}
}

func (c *checker) load(module, file string) error {
	download := exec.Command("go", "mod", "download", "-json", module)
	download.Dir = os.TempDir() // or it would add the module to go.sum
	out, err := download.Output()
	var downloaded struct{ Dir string }
	if err := errors.Join(err, json.Unmarshal(out, &downloaded)); err != nil {
		return fmt.Errorf("download: %w\n%s", err, out)
	}
	path := filepath.Join(downloaded.Dir, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var schema struct{ Definitions map[string]object }
	if err := json.Unmarshal(data, &schema); err != nil {
		return err
	}
	definitions := object{}
	for name, definition := range schema.Definitions {
		definitions[name] = tighten(definition)
		kinds, _ := definition["x-kubernetes-group-version-kind"].([]any)
		for _, entry := range kinds {
			kind, _ := entry.(object)
			id := fmt.Sprintf("%s/%s %s", kind["group"], kind["version"], kind["kind"])
			if strings.Contains(module, "argo") == (kind["group"] == "argoproj.io") {
				c.byKind[strings.TrimPrefix(id, "/")] = path + "#/definitions/" + name
			}
		}
	}
	return c.compiler.AddResource(path, object{"definitions": definitions})
}

// tighten makes a definition as strict as the API server, and as lenient.
func tighten(definition object) object {
	if definition["properties"] != nil {
		definition["additionalProperties"] = false
	}
	if definition["format"] == "int-or-string" {
		definition["type"] = []any{"string", "integer"}
	}
	return definition
}

// check checks each document of a file, and the manifests that an Argo workflow holds.
func (c *checker) check(path, text string) error {
	for stream := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document object
		if err := stream.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		data, err := json.Marshal(document)
		if err != nil {
			return err
		}
		var known struct {
			APIVersion, Kind string
			Spec             struct {
				Templates []struct{ Resource struct{ Manifest string } }
			}
		}
		if err := json.Unmarshal(data, &known); err != nil {
			return err
		}
		if err := c.validate(known.APIVersion+" "+known.Kind, data); err != nil {
			return err
		}
		log.Printf("ok  %s: %s", path, known.Kind)
		for _, template := range known.Spec.Templates {
			if err := c.check(path, template.Resource.Manifest); err != nil {
				return err
			}
		}
	}
}

func (c *checker) validate(kind string, data []byte) error {
	if c.byKind[kind] == "" {
		return fmt.Errorf("no schema describes %s", kind)
	}
	schema, err := c.compiler.Compile(c.byKind[kind])
	if err != nil {
		return err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return schema.Validate(document)
}
