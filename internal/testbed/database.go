package testbed

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	_ "github.com/go-sql-driver/mysql" // Registers the driver "mysql".
	_ "github.com/jackc/pgx/v5/stdlib" // Registers the driver "pgx".
)

// Engine is a kind of SQL server.
type Engine string

// MySQL is slow to start, so only the slow tier installs it.
const (
	Postgres Engine = "postgres"
	MariaDB  Engine = "mariadb"
	MySQL    Engine = "mysql"
)

// The account that every SQL server has. It may do anything.
const (
	DatabaseUser     = "corral"
	DatabasePassword = "testbed-s3cret"
)

// SQLServer is a running PostgreSQL, MariaDB or MySQL. It keeps its address and
// its committed data when it is killed and restarted.
type SQLServer struct {
	Engine Engine
	Addr   string

	process   *Process
	databases atomic.Int64
}

// StartSQL starts a server for a test that stops or freezes it. Others use SharedDatabase.
func StartSQL(tb TB, engine Engine) *SQLServer {
	tb.Helper()
	s := &SQLServer{Engine: engine, Addr: FreeAddr(tb)}
	dir := unprivilegedDir(tb)
	s.process = Start(tb, engineCommand(tb, engine, dir, s.Addr))
	tb.Cleanup(s.Kill)
	return s
}

var sharedSQL = map[Engine]func() (*SQLServer, error){Postgres: shareSQL(Postgres), MariaDB: shareSQL(MariaDB), MySQL: shareSQL(MySQL)}

func shareSQL(engine Engine) func() (*SQLServer, error) {
	return sync.OnceValues(func() (server *SQLServer, err error) {
		// Nothing runs this session's clean-ups: the server ends with this process.
		s := &session{}
		s.call(func() { server = StartSQL(s, engine) })
		return server, s.err
	})
}

// SharedDatabase returns an empty database on a server that this process's tests share.
func SharedDatabase(tb TB, engine Engine) *Database {
	tb.Helper()
	server, err := sharedSQL[engine]()
	must(tb, err)
	return server.NewDatabase(tb)
}

// NewDatabase creates an empty database.
func (s *SQLServer) NewDatabase(tb TB) *Database {
	tb.Helper()
	system := "mysql"
	if s.Engine == Postgres {
		system = "postgres"
	}
	name := fmt.Sprintf("app%d", s.databases.Add(1))
	admin := OpenDatabase(tb, s.Engine, s.Addr, system)
	defer admin.Close()
	admin.Must("CREATE DATABASE " + name)
	return OpenDatabase(tb, s.Engine, s.Addr, name)
}

// Kill ends the server as a crash does, and waits until it is gone.
func (s *SQLServer) Kill() {
	if s.Engine == Postgres && s.process.Running() {
		// SIGQUIT skips the checkpoint too, but takes the backends and the shared memory along.
		s.Thaw()
		s.process.Signal(syscall.SIGQUIT)
		s.process.Wait()
	}
	s.process.Kill()
}

// Restart kills the server if it runs, starts it, and waits until it has recovered.
func (s *SQLServer) Restart() {
	s.Kill()
	s.process.Restart()
}

// Freeze stops the server with SIGSTOP: its connections stay open and silent.
func (s *SQLServer) Freeze() {
	s.process.Freeze()
	if children := s.signalChildren(syscall.SIGSTOP); children != "" {
		// A frozen backend would never notice that its parent was killed.
		dismiss, err := afterExit(`kill -CONT $1`, children)
		must(s.process.tb, err)
		s.process.tb.Cleanup(dismiss)
	}
}

// Thaw continues a frozen server.
func (s *SQLServer) Thaw() {
	s.signalChildren(syscall.SIGCONT)
	s.process.Thaw()
}

// signalChildren reaches PostgreSQL's process for each connection, and returns their ids.
func (s *SQLServer) signalChildren(signal syscall.Signal) string {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", s.process.PID()))
	if signal == syscall.SIGSTOP {
		must(s.process.tb, err)
	}
	for child := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(child); err == nil {
			_ = syscall.Kill(pid, signal)
		}
	}
	return string(children)
}

// Database is one database of an SQL server, and a pool of connections to it.
type Database struct {
	*sql.DB
	Engine     Engine
	Addr, Name string

	tb TB
}

// OpenDatabase connects to a database at an address, which may be a proxy's.
func OpenDatabase(tb TB, engine Engine, addr, name string) *Database {
	tb.Helper()
	d := &Database{Engine: engine, Addr: addr, Name: name, tb: tb}
	driver, source := "pgx", d.URL()+"?default_query_exec_mode=exec"
	if engine != Postgres {
		driver = "mysql"
		source = fmt.Sprintf("%s:%s@tcp(%s)/%s?multiStatements=true&interpolateParams=true", DatabaseUser, DatabasePassword, addr, name)
	}
	var err error
	d.DB, err = sql.Open(driver, source)
	must(tb, err)
	tb.Cleanup(func() { _ = d.Close() })
	return d
}

// URL is what --outbox and --database take.
func (d *Database) URL() string {
	return fmt.Sprintf("%s://%s:%s@%s/%s", d.Engine, DatabaseUser, DatabasePassword, d.Addr, d.Name)
}

// Must runs statements, and fails the test if they fail.
func (d *Database) Must(statements string, args ...any) {
	d.tb.Helper()
	if _, err := d.Exec(statements, args...); err != nil {
		d.tb.Fatalf("%.300s: %v", statements, err)
	}
}

// Outbox runs `corral outbox` on this database, as in Outbox("install"), and returns its standard output.
func (d *Database) Outbox(args ...string) string {
	d.tb.Helper()
	var complaint strings.Builder
	command := exec.Command(CorralBinary(d.tb), append([]string{"outbox"}, args...)...)
	command.Env, command.Stderr = []string{"CORRAL_DATABASE=" + d.URL(), "GORACE=atexit_sleep_ms=0"}, &complaint
	said, err := command.Output()
	if err != nil {
		d.tb.Fatalf("corral outbox %s: %v: %s", args, err, &complaint)
	}
	return string(said)
}

// AwaitOutbox waits until the outbox has so many rows, apart from those that are set aside.
func (d *Database) AwaitOutbox(rows int) {
	d.tb.Helper()
	Eventually(d.tb, func() error {
		if got := d.Int("SELECT count(*) FROM corral_outbox WHERE due_ms IS NOT NULL"); got != rows {
			return fmt.Errorf("the outbox has %d rows, want %d", got, rows)
		}
		return nil
	})
}

// Int returns a query's one number.
func (d *Database) Int(query string, args ...any) (n int) {
	d.tb.Helper()
	if err := d.QueryRow(query, args...).Scan(&n); err != nil {
		d.tb.Fatalf("%.300s: %v", query, err)
	}
	return n
}
