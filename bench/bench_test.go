package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"cloud.google.com/go/bigtable"
)

func TestMain(m *testing.M) {
	serveIfChild()
	os.Exit(m.Run())
}

func smallOptions(lines ...line) options {
	all := regexp.MustCompile("")
	return options{lines: lines, only: all, cases: all, scale: 0.01, rounds: 1, hurry: true}
}

// Each line fails by itself if a side leaves part of its job undone. No figure is asserted.
func TestEveryTargetRuns(t *testing.T) {
	for _, l := range targets {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			if err := run(t.Context(), smallOptions(l), &out); err != nil {
				t.Fatalf("%v, after:\n%s", err, &out)
			}
			if !regexp.MustCompile("targets met|no target|needs Linux").MatchString(out.String()) {
				t.Errorf("nothing was judged:\n%s", &out)
			}
		})
	}
}

func TestSurveyRuns(t *testing.T) {
	t.Parallel()
	opts := smallOptions(survey...)
	opts.only, opts.cases = regexp.MustCompile("requests-pack|cpu-copy|jobs"), regexp.MustCompile("scan across|salted")
	var out strings.Builder
	if err := run(t.Context(), opts, &out); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	for _, want := range []string{"scan across tenants", "1 KB rows, salted"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no figures for %q:\n%s", want, &out)
		}
	}
}

func TestOneWrongCellIsNoticed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	l, err := openLab(ctx, smallOptions(), &report{})
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	var ids [2]string
	var tables [2]*bigtable.Table
	for i := range ids {
		if ids[i], err = l.newTable(ctx, shape{20, 2, 10}.of(tenant)); err != nil {
			t.Fatal(err)
		}
		tables[i] = l.client.Open(ids[i])
	}
	if err := tables[1].Apply(ctx, key(tenant, 7), setCell(1, 10)); err != nil {
		t.Fatal(err)
	}
	if l.checkSame(ctx, ids[0], ids[1], copyLayout) == nil {
		t.Error("the digests agree")
	}
	if _, err := stockSweep(ctx, tables[0], tables[1], unaligned, asItIs); err == nil {
		t.Error("the stock sweep found no difference")
	}
}
