// Package connect turns a URL into an outbox's database. It is apart from package
// outbox so that programs which import the server do not get the SQL drivers.
package connect

import (
	"time"

	"github.com/corral-cache/corral/internal/outbox"
)

const connectTime = 5 * time.Second

// Open checks a URL, and connects to nothing yet. No error has the password.
func Open(url string) (*outbox.Database, error) {
	address, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if address.url.Scheme == "postgres" {
		return openPostgres(address)
	}
	return openMySQL(address)
}
