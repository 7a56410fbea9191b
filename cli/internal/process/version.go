package process

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

const modulePath = "github.com/btmigrate/btmigrate"

// release is set by the linker in `make release`.
var release string

// Build describes the running program.
type Build struct {
	// Version is this module's, also when another module's main package embeds it.
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// ThisBuild returns the running program's.
func ThisBuild() Build {
	version := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == modulePath && module.Version != "" {
				version = module.Version
			}
		}
	}
	return Build{Version: cmp.Or(release, version), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
}

func (b Build) String() string { return fmt.Sprintf("%s %s %s", b.Version, b.Go, b.Platform) }
