package connect

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/corral-cache/corral/internal/outbox"
)

func openPostgres(a address) (*outbox.Database, error) {
	config, err := pgx.ParseConfig(a.url.String())
	if err != nil {
		// The driver's own message quotes the URL, whose options may have a key's password.
		return nil, fmt.Errorf("the URL's options: %w", cmp.Or(errors.Unwrap(err), errors.New("one is invalid, or the port is")))
	}
	config.Password = cmp.Or(a.password, config.Password)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTime)
	// PgBouncer in transaction mode keeps no prepared statement and no session's setting.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "corral")
	config.RuntimeParams["client_encoding"] = "UTF8"
	// Prisma's URLs have this name for it.
	if schema, ok := config.RuntimeParams["schema"]; ok {
		delete(config.RuntimeParams, "schema")
		config.RuntimeParams["search_path"] = schema
	}
	label := net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + cmp.Or(config.Database, config.User)
	if schema := config.RuntimeParams["search_path"]; schema != "" {
		label += "/" + schema
	}
	return outbox.Postgres(stdlib.OpenDB(*config), label), nil
}
