//go:build slow

package integration_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

func TestTopSaysThatItLeavesOutAServerOfTheFirstReleaseUnlessItIsNamed(t *testing.T) {
	t.Parallel()
	s := newThenOld.deployment(t).site(t)
	wantValue(t, s.cache(0), "on-new", returning("v"), "v")
	wantValue(t, s.cache(1), "on-old", returning("v"), "v")
	// The third server is of today too.
	recent, old := s.servers[0].Addr(), s.servers[1].Addr()
	for addr, want := range map[string]string{
		recent:             `leave out a server: it is of the first release.*servers: 2,.*on-new`,
		old:                `first release answered for itself alone.*servers: 1,.*on-old`,
		old + "," + recent: `servers: 3,.*(on-old.*on-new|on-new.*on-old)`,
	} {
		testbed.Eventually(t, func() error {
			printed, err := exec.CommandContext(t.Context(), testbed.CorralBinary(t), "top", "--addr", addr, "-n", s.namespace).CombinedOutput()
			if err == nil && !regexp.MustCompile("(?s)"+want).Match(printed) {
				err = fmt.Errorf("no match for %s in %s", want, printed)
			}
			return err
		})
	}
}
