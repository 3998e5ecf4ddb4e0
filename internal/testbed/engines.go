package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// nobody runs the SQL servers when the tests run as root, which PostgreSQL and PgBouncer refuse.
const nobody = 65534

func unprivileged() *syscall.SysProcAttr {
	if os.Geteuid() != 0 {
		return nil
	}
	return &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
}

func unprivilegedDir(tb TB) string {
	tb.Helper()
	dir := TempDir(tb)
	if os.Geteuid() == 0 {
		must(tb, os.Chown(dir, nobody, nobody))
	}
	return dir
}

// program returns the last match of the first pattern that has one, or else looks on PATH.
func program(tb TB, name string, patterns ...string) string {
	tb.Helper()
	for _, pattern := range patterns {
		if matches, _ := filepath.Glob(filepath.Join(pattern, name)); len(matches) > 0 {
			return matches[len(matches)-1]
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		tb.Fatalf("testbed: there is no %s; `make test-deps SLOW=1` installs it", name)
	}
	return path
}

func writeIn(tb TB, dir, name, text string) string {
	tb.Helper()
	path := filepath.Join(dir, name)
	must(tb, os.WriteFile(path, []byte(text), 0o644)) // The server may run as another user.
	return path
}

// engineCommand makes a data directory in dir, and returns the command that serves it.
// No engine syncs to disk: a killed process loses nothing that it has written.
func engineCommand(tb TB, engine Engine, dir, addr string) Command {
	tb.Helper()
	if engine == Postgres {
		return postgresCommand(tb, dir, addr)
	}
	return mysqlCommand(tb, engine, dir, addr)
}

func postgresCommand(tb TB, dir, addr string) Command {
	tb.Helper()
	const debian = "/usr/lib/postgresql/*/bin"
	data := filepath.Join(dir, "data")
	initdb := exec.Command(program(tb, "initdb", debian), "-D", data, "--no-sync", "--encoding=UTF8", "--locale=C",
		"--auth=password", "-U", DatabaseUser, "--pwfile", writeIn(tb, dir, "password", DatabasePassword))
	initdb.SysProcAttr = unprivileged()
	must(tb, runIn(dir, initdb))
	return Command{
		Path: program(tb, "postgres", debian),
		Args: []string{
			"-D", data, "-h", loopback, "-p", portOf(addr), "-k", "", "-c", "fsync=off",
			"-c", "dynamic_shared_memory_type=mmap", "-c", "max_connections=300",
		},
		Ready:      "ready to accept connections",
		attributes: unprivileged(),
	}
}

func mysqlCommand(tb TB, engine Engine, dir, addr string) Command {
	tb.Helper()
	common := []string{
		"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir,
		"--innodb-flush-log-at-trx-commit=2", "--innodb-use-native-aio=0", "--innodb-flush-method=nosync",
	}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	var server string
	var initialize *exec.Cmd
	if engine == MariaDB {
		common = append(common, "--innodb-log-file-size=32M", "--debug-no-sync", "--character-set-server=utf8mb4")
		server = program(tb, "mariadbd", "/usr/sbin")
		initialize = exec.Command(program(tb, "mariadb-install-db"), append(common, "--skip-test-db", "--skip-name-resolve")...)
	} else {
		root, _ := moduleRoot() // Outside the repository, the server can still be on PATH.
		common = append(common, "--mysqlx=0", "--sync-binlog=0", "--innodb-doublewrite=0")
		server = program(tb, "mysqld", filepath.Join(root, ".tools", "mysql", "bin"))
		initialize = exec.Command(server, append(common, "--initialize-insecure")...)
	}
	must(tb, runIn(dir, initialize))
	account := fmt.Sprintf("CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';\nGRANT ALL ON *.* TO %[1]s WITH GRANT OPTION;\n", DatabaseUser, DatabasePassword)
	return Command{
		Path: server,
		Args: append(common, "--bind-address="+loopback, "--port="+portOf(addr), "--socket="+filepath.Join(dir, "socket"),
			"--skip-name-resolve", "--max-connections=300", "--init-file="+writeIn(tb, dir, "account.sql", account)),
		Ready: "ready for connections",
	}
}

// PgBouncer starts a PgBouncer in transaction mode, and returns the database as
// it is reached through that. Clients share two connections to the server.
func PgBouncer(tb TB, database *Database) (*Database, *Process) {
	tb.Helper()
	dir, addr := unprivilegedDir(tb), FreeAddr(tb)
	users := writeIn(tb, dir, "users", fmt.Sprintf("%q %q\n", DatabaseUser, DatabasePassword))
	settings := fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\nlisten_addr = %[1]s\nlisten_port = %[3]s\nunix_socket_dir =\n"+
		"auth_type = plain\nauth_file = %s\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n",
		loopback, portOf(database.Addr), portOf(addr), users)
	process := Start(tb, Command{
		Path:       program(tb, "pgbouncer", "/usr/sbin"),
		Args:       []string{writeIn(tb, dir, "pgbouncer.ini", settings)},
		Ready:      "process up",
		attributes: unprivileged(),
	})
	return OpenDatabase(tb, Postgres, addr, database.Name), process
}
