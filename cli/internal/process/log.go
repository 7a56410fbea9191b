// Package process holds what migratectl and the sidecar's own program share: logs, metrics and traces, the
// version, and the kinds of error that decide an exit code. It links no BigQuery or Beam library.
package process

import (
	"io"
	"log/slog"

	"github.com/btmigrate/btmigrate/cli/internal/output"
)

// LevelPage is the level of what should wake somebody up.
const LevelPage = slog.LevelError + 4

// severities are the levels as Cloud Logging names them.
var severities = map[slog.Level]string{
	slog.LevelDebug: "DEBUG", slog.LevelInfo: "INFO", slog.LevelWarn: "WARNING", slog.LevelError: "ERROR",
	LevelPage: "ALERT",
}

// NewLogger returns the logger that --log-format and --verbose ask for.
func NewLogger(stderr io.Writer, format string, verbose bool) (*slog.Logger, error) {
	opts := &slog.HandlerOptions{Level: slog.LevelInfo}
	if verbose {
		opts.Level = slog.LevelDebug
	}
	switch format {
	case "text":
		opts.ReplaceAttr = onLevel(nameLevel)
		return slog.New(slog.NewTextHandler(output.Text(stderr), opts)), nil
	case "json":
		opts.ReplaceAttr = onLevel(withSeverity)
		return slog.New(slog.NewJSONHandler(output.JSON(stderr), opts)), nil
	}
	return nil, Usagef("--log-format is %q, and must be text or json", format)
}

func onLevel(replace func(slog.Level) slog.Attr) func([]string, slog.Attr) slog.Attr {
	return func(_ []string, attr slog.Attr) slog.Attr {
		if level, ok := attr.Value.Any().(slog.Level); ok && attr.Key == slog.LevelKey {
			return replace(level)
		}
		return attr
	}
}

func nameLevel(level slog.Level) slog.Attr {
	if level == LevelPage {
		return slog.String(slog.LevelKey, "PAGE")
	}
	return slog.String(slog.LevelKey, level.String())
}

// withSeverity adds the field without which Cloud Logging takes every line on stderr for an error.
func withSeverity(level slog.Level) slog.Attr {
	return slog.Group("", slog.String("severity", severities[level]), nameLevel(level))
}
