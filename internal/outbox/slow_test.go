//go:build slow

package outbox_test

import (
	"fmt"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

func init() { engines = append(engines, testbed.MySQL) }

func TestEverythingWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	pooled, _ := testbed.PgBouncer(t, testbed.SharedDatabase(t, testbed.Postgres))
	a := newApp(t, pooled)
	a.orders()
	a.SetMaxOpenConns(1)
	var c cache
	a.relay(&c)
	a.relay(&c)
	var want []string
	for id := range 20 {
		a.Must(fmt.Sprintf("INSERT INTO orders (id) VALUES (%d)", id))
		a.AwaitOutbox(0)
		want = append(want, fmt.Sprint("order:", id))
	}
	c.expect(t, want...)
	for range 4 {
		// PgBouncer itself sets these two for each client.
		var left string
		must(t, a.QueryRow(`SELECT coalesce(string_agg(name, ', '), '') FROM pg_settings
			WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')`).Scan(&left))
		if left != "" {
			t.Fatalf("a relay left %s set on a connection that applications share", left)
		}
	}
}

// MySQL makes an authority and a certificate for itself, with no host's name in it. This MariaDB has no TLS.
func TestMySQLsTLSModesAreKept(t *testing.T) {
	t.Parallel()
	secure, plain := testbed.SharedDatabase(t, testbed.MySQL), testbed.SharedDatabase(t, testbed.MariaDB)
	var dir string
	must(t, secure.QueryRow("SELECT @@datadir").Scan(&dir))
	for url, works := range map[string]bool{
		secure.URL() + "?ssl-mode=REQUIRED":                                 true,
		secure.URL() + "?ssl-ca=" + dir + "ca.pem":                          true,
		secure.URL() + "?ssl-ca=" + dir + "client-cert.pem":                 false,
		secure.URL() + "?ssl-mode=verify_identity&ssl-ca=" + dir + "ca.pem": false,
		plain.URL() + "?ssl-mode=required":                                  false,
	} {
		if _, err := open(t, url).Installed(t.Context()); (err == nil) != works {
			t.Errorf("%s: %v", url, err)
		}
	}
}
