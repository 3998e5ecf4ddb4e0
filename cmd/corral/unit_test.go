package main_test

import (
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

func TestSystemdRestartsAServerThatCrashes(t *testing.T) {
	t.Parallel()
	unit := repositoryFile("deploy/systemd/corral.service")
	server := testbed.Start(t, testbed.Command{
		Path:  "/bin/sh",
		Args:  []string{"-c", `ulimit -c 0 && exec "$0" serve --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0`, testbed.CorralBinary(t)},
		Env:   append([]string{"GOTRACEBACK="}, matches(`(?m)^Environment=(.+)`, unit)...),
		Ready: "corral: serving on ",
	})
	// Go ends the process as it does after a panic.
	server.Signal(syscall.SIGQUIT)
	if status := server.Wait(); slices.Contains(matches(`(?m)^RestartPreventExitStatus=(.+)`, unit), strconv.Itoa(status)) {
		t.Errorf("the server exited with %d, after which the unit does not restart it", status)
	}
}
