// Package origin runs the benchmark's PostgreSQL.
package origin

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/corral-cache/corral/internal/testbed"
)

// ConnectionLimit is how many connections the applications may have between them.
const ConnectionLimit = 32

//go:embed schema.sql
var schema string

// Database is a running PostgreSQL. One goroutine at a time may use it.
type Database struct {
	host, port string
	admin      *pgx.Conn
}

// Start makes a database in a temporary directory, and serves it on a free port.
func Start(tb testbed.TB) *Database {
	ctx, d, dir := context.Background(), &Database{}, testbed.TempDir(tb)
	d.host, d.port, _ = net.SplitHostPort(testbed.FreeAddr(tb))
	check := func(err error) {
		if err != nil {
			tb.Fatalf("starting PostgreSQL: %v", err)
		}
	}
	if os.Geteuid() == 0 {
		check(exec.Command("chown", "nobody", dir).Run())
	}
	initdb := testbed.Start(tb, command("initdb", "--pgdata", dir, "--username=admin", "--auth=trust", "--no-sync", "--no-locale"))
	if code := initdb.Wait(); code != 0 {
		tb.Fatalf("initdb exited with %d", code)
	}
	serve := command("postgres", "-D", dir, "-h", d.host, "-p", d.port, "-k", "", "-F", "-c", "log_min_error_statement=panic")
	serve.Ready = "ready to accept connections"
	server := testbed.Start(tb, serve)
	tb.Cleanup(func() {
		// Unlike a kill, this frees its shared memory.
		server.Signal(syscall.SIGQUIT)
		server.Wait()
	})

	var err error
	d.admin, err = pgx.Connect(ctx, d.DSN()+" user=admin")
	check(err)
	tb.Cleanup(func() { _ = d.admin.Close(ctx) })
	_, err = d.admin.Exec(ctx, schema+fmt.Sprintf("CREATE ROLE app LOGIN CONNECTION LIMIT %d", ConnectionLimit))
	check(err)
	return d
}

// command looks where Debian keeps PostgreSQL's programs, and then on PATH. They
// refuse to run as root.
func command(name string, args ...string) testbed.Command {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(found) > 0 {
		name = slices.Max(found)
	}
	if os.Geteuid() == 0 {
		return testbed.Command{Path: "setpriv", Args: append([]string{"--reuid=nobody", "--regid=nogroup", "--clear-groups", name}, args...)}
	}
	return testbed.Command{Path: name, Args: args}
}

// DSN is how an application connects, for pgx and libpq alike.
func (d *Database) DSN() string {
	return fmt.Sprintf("host=%s port=%s dbname=postgres user=app sslmode=disable", d.host, d.port)
}

// Version is the server's version.
func (d *Database) Version() string { return d.admin.PgConn().ParameterStatus("server_version") }

// Write commits a change, and returns the revision that reports have from then on.
func (d *Database) Write(ctx context.Context) (revision int64, err error) {
	err = d.admin.QueryRow(ctx, "UPDATE catalog SET revision = revision + 1 RETURNING revision").Scan(&revision)
	return revision, err
}

// SetFailing makes reports fail, after their usual time, or work again.
func (d *Database) SetFailing(ctx context.Context, failing bool) error {
	_, err := d.admin.Exec(ctx, "UPDATE catalog SET failing = $1", failing)
	return err
}

// CheckUnused fails while an application is connected.
func (d *Database) CheckUnused() error {
	var open int
	err := d.admin.QueryRow(context.Background(), "SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'").Scan(&open)
	if err == nil && open > 0 {
		err = fmt.Errorf("%d connections to PostgreSQL are still open", open)
	}
	return err
}

// Report runs the slow query.
func Report(ctx context.Context, conn *pgx.Conn, product int, takes time.Duration) (report []byte, err error) {
	err = conn.QueryRow(ctx, "SELECT report($1, $2)", product, takes.Seconds()).Scan(&report)
	return report, err
}

// Revision is that of the data that a report was made from.
func Revision(report []byte) (int64, error) {
	digits, _, _ := bytes.Cut(report, []byte(" "))
	return strconv.ParseInt(string(digits), 10, 64)
}
