package main

import (
	"context"
	"fmt"
	"iter"
	"os/exec"
	"strings"
	"time"

	"github.com/btmigrate/btmigrate/config"
	"github.com/btmigrate/btmigrate/row"
)

// surveyJobs prints the jobs' speed on tables that the targets do not use.
func surveyJobs(ctx context.Context, l *lab) error {
	single, many := []string{tenant}, manyTenants(l.scaled(2000))
	table := [][]string{
		{"rows per CPU second", "backfill", "times stock", "wall time", "sweep", "times stock", "wall time"},
	}
	for _, c := range []struct {
		name    string
		layout  config.Layout
		tenants []string
		rows    iter.Seq[row.Row]
	}{
		{"8 B rows", copyLayout, single, shape{l.scaled(100_000), 1, 8}.of(tenant)},
		{"8 B rows, pack", packLayout, single, shape{l.scaled(50_000), 1, 8}.of(tenant)},
		{"4 MB rows", copyLayout, single, shape{l.scaled(50), 4, 1 << 20}.of(tenant)},
		{"rows of 150 cells", copyLayout, single, shape{l.scaled(2000), 150, 8}.of(tenant)},
		{"1 KB rows, salted", saltedLayout, single, l.oneCell()},
		{"2,000 tenants of 24 rows", copyLayout, many, shape{24, 1, 1000}.of(many...)},
	} {
		if !l.cases.MatchString(c.name) {
			continue
		}
		w, err := l.newWorkload(ctx, c.layout, c.tenants, c.rows)
		if err != nil {
			return err
		}
		cells := []string{c.name}
		for _, jobs := range []jobPair{l.backfills, l.sweeps} {
			ours, stock, err := jobs(ctx, w)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			cells = append(cells, w.perCPUSecond(ours).text, fmt.Sprintf("%.1f", float64(stock.cpu)/float64(ours.cpu)),
				fmt.Sprintf("%.2f s against %.2f s", ours.wall.Seconds(), stock.wall.Seconds()))
		}
		table = append(table, cells)
	}
	l.table(table)
	return nil
}

// surveyCommands times a whole migration through the binary, for one tenant and for many. Each has
// a proxy, so a move takes a poll for each rung.
func surveyCommands(ctx context.Context, l *lab) error {
	if err := l.build(ctx, "migratectl", &l.migratectl); err != nil {
		return err
	}
	commands := []string{
		"version", "init", "doctor", "plan ALL", "advance ALL --to replicate",
		"backfill ALL", "advance ALL --to verify", "verify ALL",
		"verify ALL --no-repair", "advance ALL --to switch-read", "status", "status --json", "history", "tenants", "members",
		"rollback ALL --to verify", "advance ALL --to switch-read",
		"verify ALL", "advance ALL --to stop-write --confirm NAME",
	}
	table := [][]string{{"command"}}
	for _, command := range commands {
		table = append(table, []string{command})
	}
	for _, n := range []int{1, l.scaled(10_000)} {
		names := manyTenants(n)
		took, err := l.timeCommands(ctx, names, shape{max(1, l.scaled(20_000)/n), 1, 1000}, commands)
		if err != nil {
			return err
		}
		table[0] = append(table[0], fmt.Sprint(n, " tenants"))
		for i, d := range took {
			table[i+1] = append(table[i+1], fmt.Sprintf("%.2f s", d.Seconds()))
		}
	}
	l.table(table)
	return nil
}

func (l *lab) timeCommands(
	ctx context.Context, names []string, rows shape, commands []string,
) (took []time.Duration, err error) {
	source, err := l.newTable(ctx, rows.of(names...))
	if err != nil {
		return nil, err
	}
	m, err := l.configure(setup{source: source, layout: copyLayout})
	if err != nil {
		return nil, err
	}
	expand := strings.NewReplacer("ALL", strings.Join(names, " "), "NAME", m.cfg.Name)
	for _, command := range commands {
		began := time.Now()
		out, err := exec.CommandContext(ctx, l.migratectl,
			append(strings.Fields(expand.Replace(command)), "-f", m.file)...).CombinedOutput()
		took = append(took, time.Since(began))
		if err != nil {
			return nil, fmt.Errorf("%s: %w: %.1000s", command, err, out)
		}
		if command == "init" {
			if _, err := m.embed(ctx); err != nil {
				return nil, err
			}
		}
	}
	return took, m.checkCopied(ctx)
}
