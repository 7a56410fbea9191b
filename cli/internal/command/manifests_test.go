package command

import (
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// containerArgs returns the arguments of every container in a manifest, and in manifests within it.
func containerArgs(t *testing.T, manifest string) (lines [][]string) {
	var documents []*yaml.Node
	for stream := yaml.NewDecoder(strings.NewReader(manifest)); ; {
		document := new(yaml.Node)
		if err := stream.Decode(document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		documents = append(documents, document)
	}
	for nodes := documents; len(nodes) > 0; nodes = append(nodes[1:], nodes[0].Content...) {
		var fields struct {
			Command, Args []string
			Manifest      string
		}
		if nodes[0].Kind != yaml.MappingNode {
			continue
		}
		if err := nodes[0].Decode(&fields); err != nil {
			t.Fatal(err)
		}
		if slices.Equal(fields.Command, []string{"btmigrate-proxy"}) {
			fields.Args = append([]string{"proxy"}, fields.Args...)
		}
		if fields.Args != nil {
			lines = append(lines, fields.Args)
		}
		lines = append(lines, containerArgs(t, fields.Manifest)...)
	}
	return lines
}

func TestTheManifestsUseRealFlags(t *testing.T) {
	for path, want := range map[string][]string{
		"kubernetes/backfill.yaml": {"backfill"},
		"argo/workflow.yaml":       {"advance", "backfill", "guard", "verify", "wait"},
		"kubernetes/guard.yaml":    {"guard"},
		"kubernetes/sidecar.yaml":  {"proxy"},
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
