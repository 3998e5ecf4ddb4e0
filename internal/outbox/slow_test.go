//go:build slow

package outbox_test

import (
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

func init() { engines = append(engines, testbed.MySQL) }

func TestEverythingWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, _ := testbed.PgBouncer(t, testbed.SharedDatabase(t, testbed.Postgres))
	a := newApp(t, pooled)
	a.add("key", "k")
	a.expect("k")
}
