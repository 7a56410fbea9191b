package config

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// LoadWithoutTiming is [Load], but passes over the file's timing section and leaves the defaults in
// its place. It is for a rollback or a look when that section is invalid: a cutover.Driver takes its
// timings from the log.
func LoadWithoutTiming(path string) (Config, error) {
	data, err := readFile(path)
	if err != nil {
		return Config{}, &problem{err: err}
	}
	root, err := document(data)
	if err != nil {
		return Config{}, err
	}
	for i := 0; root.Kind == yaml.MappingNode && i+1 < len(root.Content); {
		if root.Content[i].Value == "timing" {
			root.Content = slices.Delete(root.Content, i, i+2)
		} else {
			i += 2
		}
	}
	data, err = yaml.Marshal(root)
	if err != nil {
		return Config{}, &problem{err: err}
	}
	return Parse(data)
}
