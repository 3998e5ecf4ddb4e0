package main

import (
	"fmt"
	"runtime"

	"github.com/corral-cache/corral/internal/version"
)

type versionCommand struct {
	JSON bool `help:"Print JSON."`
}

func (c *versionCommand) Run() error {
	build := struct {
		Version  string `json:"version"`
		Commit   string `json:"commit,omitempty"`
		Go       string `json:"go"`
		Platform string `json:"platform"`
	}{version.String(), version.Commit(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if c.JSON {
		return printJSON(build)
	}
	_, err := fmt.Println("corral", build.Version, build.Go, build.Platform)
	return err
}
