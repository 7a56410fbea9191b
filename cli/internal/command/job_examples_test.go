package command

import (
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// containerArgs returns the arguments of every container in a manifest, and in manifests within it.
func containerArgs(t *testing.T, manifest string) (lines [][]string) {
	var root yaml.Node
	if err := yaml.Unmarshal([]byte(manifest), &root); err != nil {
		t.Fatal(err)
	}
	for nodes := []*yaml.Node{&root}; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		var fields struct {
			Args     []string
			Manifest string
		}
		if nodes[0].Kind != yaml.MappingNode {
			continue
		}
		if err := nodes[0].Decode(&fields); err != nil {
			t.Fatal(err)
		}
		if fields.Args != nil {
			lines = append(lines, fields.Args)
		}
		lines = append(lines, containerArgs(t, fields.Manifest)...)
	}
	return lines
}

func TestJobExamplesUseRealFlags(t *testing.T) {
	for path, want := range map[string][]string{
		"kubernetes/backfill.yaml": {"backfill"},
		"argo/workflow.yaml":       {"advance", "backfill", "verify", "wait"},
	} {
		manifest, err := os.ReadFile("../../../examples/" + path)
		if err != nil {
			t.Fatal(err)
		}
		var used []string
		for _, name := range []string{"backfill", "verify"} {
			for _, args := range containerArgs(t, strings.ReplaceAll(string(manifest), "{{inputs.parameters.job}}", name)) {
				cmd, rest, err := newApp(Env{Stdout: io.Discard, Stderr: io.Discard}, args).root().Find(args)
				if err == nil {
					err = cmd.ParseFlags(rest)
				}
				if err == nil {
					err = cmd.ValidateFlagGroups()
				}
				if err != nil {
					t.Fatalf("%s: %q: %v", path, args, err)
				}
				used = append(used, cmd.Name())
			}
		}
		slices.Sort(used)
		if !slices.Equal(slices.Compact(used), want) {
			t.Errorf("%s runs %q, want %q", path, used, want)
		}
	}
}
