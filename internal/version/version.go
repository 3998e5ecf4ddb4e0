// Package version says which build of Corral this is.
package version

import (
	"cmp"
	"runtime/debug"
)

// version overrides the module's version:
//
//	go build -ldflags '-X github.com/corral-cache/corral/internal/version.version=v1.2.3'
var version string

// String is the version, such as "v1.2.3", or "(devel)" if the build recorded none.
func String() string {
	return cmp.Or(version, buildInfo().Main.Version, "(devel)")
}

// Commit is the revision that was built, or "" if the build recorded none.
func Commit() string {
	for _, setting := range buildInfo().Settings {
		if setting.Key == "vcs.revision" {
			return setting.Value
		}
	}
	return ""
}

func buildInfo() *debug.BuildInfo {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info
	}
	return &debug.BuildInfo{}
}
