package command

import (
	"log/slog"

	"github.com/btmigrate/btmigrate/cli/internal/output"
)

// levelPage is the level of what should wake somebody up.
const levelPage = slog.LevelError + 4

func (a *app) startLogging() error {
	opts := &slog.HandlerOptions{Level: slog.LevelInfo, ReplaceAttr: nameLevel}
	if a.verbose {
		opts.Level = slog.LevelDebug
	}
	switch a.logFormat {
	case "text":
		a.log = slog.New(slog.NewTextHandler(output.Text(a.stderr), opts))
	case "json":
		a.log = slog.New(slog.NewJSONHandler(output.JSON(a.stderr), opts))
	default:
		return usagef("--log-format is %q, and must be text or json", a.logFormat)
	}
	return nil
}

func nameLevel(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.LevelKey && attr.Value.Any() == levelPage {
		attr.Value = slog.StringValue("PAGE")
	}
	return attr
}
