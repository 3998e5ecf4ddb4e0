package version_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestTheLinkerSetsTheVersion(t *testing.T) {
	said, err := exec.Command("go", "run", "-ldflags=-X github.com/corral-cache/corral/internal/version.version=v1.2.3", "./testdata/show").CombinedOutput()
	if got := strings.TrimSpace(string(said)); err != nil || got != "v1.2.3" {
		t.Errorf("got %q, %v", got, err)
	}
}
