// Command jsonschema writes config/migration.schema.json, the JSON Schema of migration.yaml, from the types of
// package config and their comments. Run it from the module's root.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/btmigrate/btmigrate/config"
)

const (
	module = "github.com/btmigrate/btmigrate"
	path   = "config/migration.schema.json"
)

func main() {
	schema, err := generate()
	if err == nil {
		err = os.WriteFile(path, schema, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// object is a part of the schema.
type object = map[string]any

// generator describes a file as the loader reads it, which is more lenient than the Go types: a key with no
// value keeps its default, and text is taken as typed, even if it looks like a number.
type generator struct{ comments map[string]string }

func generate() ([]byte, error) {
	var source jsonschema.Reflector
	if err := source.AddGoComments(module, "config", jsonschema.WithFullComment()); err != nil {
		return nil, fmt.Errorf("read the comments of package config: %w", err)
	}
	root := generator{source.CommentMap}.describe(reflect.ValueOf(config.Default()))
	root["$schema"] = "http://json-schema.org/draft-07/schema#" // the latest that every editor reads
	root["title"] = "migration.yaml"
	root["type"] = "object"
	root["required"] = []string{"name", "source", "target"}
	root["anyOf"] = []object{{"required": []string{"key"}}, {"required": []string{"shapes"}}}
	root["properties"].(object)["shapes"].(object)["items"].(object)["required"] = []string{"key"}
	for _, table := range []string{"source", "target"} {
		root["properties"].(object)[table].(object)["required"] = []string{"project", "instance", "table"}
	}
	data, err := json.MarshalIndent(root, "", "  ")
	return append(data, '\n'), err
}

func typed(types ...string) object { return object{"type": append(types, "null")} }

// describe returns the schema of v's type, with v as its default.
func (g generator) describe(v reflect.Value) object {
	var schema object
	switch value := v.Interface().(type) {
	case time.Duration:
		schema = typed("string", "integer")
		schema["pattern"] = `^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$`
		schema["minimum"] = 0
		schema["maximum"] = 0 // any other number needs a unit
		if value != 0 {
			schema["default"] = value.String()
		}
		return schema
	case time.Time:
		schema = typed("string")
		schema["pattern"] = `^[0-9]{4}-[0-9]{2}-[0-9]{2}(T.+)?$`
		return schema
	case config.Bytes:
		return typed("string", "number")
	case string:
		schema = typed("string", "number", "boolean")
	case bool:
		schema = typed("boolean")
	case int:
		schema = typed("integer")
	case float64:
		schema = typed("number")
	default:
		return g.describeCompound(v)
	}
	if !v.IsZero() {
		schema["default"] = v.Interface()
	}
	return schema
}

func (g generator) describeCompound(v reflect.Value) object {
	if v.Kind() == reflect.Struct {
		return g.describeStruct(v)
	}
	element := g.describe(reflect.Zero(v.Type().Elem()))
	switch v.Kind() {
	case reflect.Slice:
		return object{"type": []string{"array", "null"}, "items": element}
	case reflect.Map:
		return object{"type": []string{"object", "null"}, "additionalProperties": element}
	}
	return element // of a pointer
}

func (g generator) describeStruct(v reflect.Value) object {
	properties := object{}
	for field, value := range v.Fields() {
		key := field.Tag.Get("yaml")
		if key == "" || key == "-" {
			continue
		}
		property := g.describe(value)
		comment := g.comments[v.Type().PkgPath()+"."+v.Type().Name()+"."+field.Name]
		property["description"] = inKeys(comment, v.Type())
		if key == "percent" { // may be written as "5%"
			property["type"] = []string{"number", "string", "null"}
		}
		properties[key] = property
	}
	return object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
}

// inKeys puts a comment on one line, and names the fields of t in it as the file does.
func inKeys(comment string, t reflect.Type) string {
	words := strings.Fields(comment)
	for i, word := range words {
		name := strings.TrimRight(word, ".,;:")
		if field, found := t.FieldByName(name); found && field.Tag.Get("yaml") != "-" {
			words[i] = "`" + field.Tag.Get("yaml") + "`" + word[len(name):]
		}
	}
	return strings.Join(words, " ")
}
