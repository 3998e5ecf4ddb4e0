package integration_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

func awaitMetric(t *testing.T, server *testbed.Server, name string, want float64) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := server.Metric(name); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}

func TestACacheFollowsItsTrackedTables(t *testing.T) {
	t.Parallel()
	postgres, mariadb := testbed.SharedDatabase(t, testbed.Postgres), testbed.SharedDatabase(t, testbed.MariaDB)
	s := deploy(t, testbed.Standalone(t), 2, "--outbox", postgres.URL(), "--outbox", " '"+mariadb.URL()+"'\r\n").site(t)
	cache := s.cache(0)
	for _, db := range []*testbed.Database{postgres, mariadb} {
		db.Must("CREATE TABLE orders (id int, team text); INSERT INTO orders VALUES (1, 'a')")
		track := []string{"track", "--table", "orders", "--key", "order:{id}", "--tag", "team:{team}", "-n", s.namespace}
		db.Must(db.Outbox("install", "--print-sql") + db.Outbox(append(track, "--print-sql")...))
		db.Outbox("install")
		db.Outbox(track...)
		if got, want := db.Outbox("status"), "Tracked orders in "+s.namespace+": key order:{id}, tag team:{team}\nNo row waits.\n"; got != want {
			t.Errorf("status printed %q, want %q", got, want)
		}
		awaitSource(t, cache, "order:1", "old", corral.SourceHit)
		awaitSource(t, cache, "list", "old", corral.SourceHit, "team:a")

		db.Must("UPDATE orders SET team = 'b'")
		db.AwaitOutbox(0)
		answer, err := corralv1.NewAdminServiceClient(s.client(1).Conn()).Inspect(t.Context(), &corralv1.InspectRequest{Namespace: s.namespace, Key: "order:1"})
		if need(t, err); !strings.Contains(answer.String(), `"outbox"`) {
			t.Errorf("inspect does not name the outbox: %v", answer)
		}
		wantValue(t, cache, "order:1", returning("new"), "new")
		wantValue(t, cache, "list", returning("new"), "new")
		testbed.Eventually(t, func() error {
			top, err := corralv1.NewAdminServiceClient(s.client(1).Conn()).ListHotKeys(t.Context(), &corralv1.ListHotKeysRequest{Namespace: s.namespace, AllServers: true})
			if err == nil && !regexp.MustCompile(`tag: *"team:a" +by: *"outbox"`).MatchString(top.String()) {
				err = fmt.Errorf("top does not name the outbox and its tag: %v", top)
			}
			return err
		})

		db.Outbox("untrack", "--table", "orders")
		db.Must("INSERT INTO corral_outbox (namespace, kind) VALUES ('" + s.namespace + "', 'all')")
		db.AwaitOutbox(0)
		wantValue(t, cache, "list", returning("old", "team:a"), "old")
	}
}

func TestTheDatabasesOwnClientsRunThePrintedSQL(t *testing.T) {
	t.Parallel()
	const text = `it's \q; // $$ :é `
	for _, engine := range []testbed.Engine{testbed.Postgres, testbed.MariaDB} {
		db := testbed.SharedDatabase(t, engine)
		db.Must("CREATE TABLE people (name text)")
		client, flags := exec.Command("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", db.URL()), []string{"--print-sql"}
		if host, port, _ := net.SplitHostPort(db.Addr); engine != testbed.Postgres {
			client = exec.Command("mariadb", "--no-defaults", "-h", host, "-P", port, "-u", testbed.DatabaseUser, "-p"+testbed.DatabasePassword, db.Name)
			flags = append(flags, "--delimiter", "//")
		}
		script := db.Outbox(append([]string{"install"}, flags...)...) + db.Outbox(append([]string{"track", "--table", "people", "--key", text + "{name}"}, flags...)...)
		client.Stdin = strings.NewReader(script + script + "INSERT INTO people VALUES ('x');")
		if said, err := client.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", engine, err, said)
		}
		var name string
		if need(t, db.QueryRow("SELECT name FROM corral_outbox").Scan(&name)); name != text+"x" {
			t.Errorf("%s: the trigger wrote %q", engine, name)
		}
	}
}

func TestADatabaseThatIsAwayHarmsNothingAndItsPasswordShowsNowhere(t *testing.T) {
	t.Parallel()
	db := testbed.SharedDatabase(t, testbed.Postgres)
	db.Outbox("install")
	db.Must("INSERT INTO corral_outbox (kind, name) VALUES ('key', 'k'), ('kind', 'k')")
	proxy := testbed.NewProxy(t, db.Addr)
	proxy.Refuse()
	wrong := strings.Replace(testbed.SharedDatabase(t, testbed.MariaDB).URL(), "s3cret", "wrong-s3cret", 1)
	s := deploy(t, nil, 1, "--log-level", "debug", "--outbox", strings.Replace(db.URL(), db.Addr, proxy.Addr(), 1)+", "+wrong).site(t)
	server := s.servers[0]
	wantValue(t, s.cache(0), "k", returning("v"), "v")
	var shown string
	doctor := func(want string) {
		testbed.Eventually(t, func() error {
			said, _ := exec.Command(testbed.CorralBinary(t), "doctor", "--addr", server.Addr()).CombinedOutput()
			if shown += string(said); !strings.Contains(string(said), want) {
				return fmt.Errorf("doctor does not say %q:\n%s", want, said)
			}
			return nil
		})
	}
	doctor("Access denied")
	awaitMetric(t, server, "corral_outbox_up", 0)

	proxy.Heal()
	db.AwaitOutbox(0)
	awaitMetric(t, server, "corral_outbox_set_aside_rows", 1)
	awaitMetric(t, server, "corral_outbox_up", 1)
	doctor("which invalidated nothing: 1")
	for _, path := range []string{"/metrics", "/readyz", "/status.json"} {
		response, err := http.Get("http://" + server.AdminAddr() + path)
		need(t, err)
		body, err := io.ReadAll(response.Body)
		need(t, err)
		need(t, response.Body.Close())
		shown += string(body)
	}
	proxy.Swallow(testbed.Replies)
	if code := server.Terminate(); code != 0 || strings.Contains(server.Logs(), "exiting before") || !strings.Contains(server.Logs(), "only this server's embedded store") {
		t.Errorf("exit %d:\n%s", code, server.Logs())
	}
	if shown += server.Logs(); strings.Contains(shown, "s3cret") {
		t.Errorf("the password shows:\n%s", shown)
	}
}
