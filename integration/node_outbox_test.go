//go:build slow

package integration_test

import (
	"cmp"
	"os"
	"os/exec"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

// The checks are in the Node client's own file. This starts the databases for it.
func TestNodeClientsOutbox(t *testing.T) {
	t.Parallel()
	for _, engine := range []testbed.Engine{testbed.Postgres, testbed.MariaDB, testbed.MySQL} {
		t.Run(string(engine), func(t *testing.T) {
			run := func(name string, args ...string) {
				t.Helper()
				if said, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, said)
				}
			}
			url := testbed.SharedDatabase(t, engine).URL()
			run(testbed.CorralBinary(t), "outbox", "install", "--database", url)
			server := testbed.Serve(t, "--valkey", testbed.Standalone(t).URL(), "--outbox", url)
			run(cmp.Or(os.Getenv("CORRAL_NODE"), "node"), "../clients/node/test/outbox.mjs", server.Addr(), url)
		})
	}
}
