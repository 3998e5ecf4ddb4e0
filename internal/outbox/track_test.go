package outbox_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/outbox/connect"
	"github.com/corral-cache/corral/internal/testbed"
)

func keys(table string, templates ...string) outbox.Tracking {
	return outbox.Tracking{Table: table, Namespace: "default", Keys: templates}
}

func (a *app) track(tracking outbox.Tracking) outbox.Change {
	a.t.Helper()
	change, err := a.outbox.Track(a.t.Context(), tracking)
	must(a.t, err)
	must(a.t, a.outbox.Run(a.t.Context(), change.Statements))
	return change
}

func (a *app) untrack(table, namespace string) {
	a.t.Helper()
	change, err := a.outbox.Untrack(a.t.Context(), table, namespace)
	must(a.t, err)
	must(a.t, a.outbox.Run(a.t.Context(), change.Statements))
}

func (a *app) status() outbox.Status {
	a.t.Helper()
	status, err := a.outbox.Status(a.t.Context())
	must(a.t, err)
	return status
}

func (a *app) quote(name string) string {
	mark := a.either(`"`, "`")
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

// orders makes and tracks the table that most tests use.
func (a *app) orders() outbox.Tracking {
	a.t.Helper()
	a.Must("CREATE TABLE orders (id int PRIMARY KEY, team varchar(20), price int)")
	tracking := outbox.Tracking{Table: "orders", Namespace: "default", Keys: []string{"order:{id}"}, Tags: []string{"team:{team}"}}
	a.track(tracking)
	return tracking
}

func digestOf(name string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(name))) }

func TestEachWriteInvalidatesItsOldAndNewRow(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.track(a.orders())
		a.Must("INSERT INTO orders VALUES (1, 'a', 0), (2, NULL, 0), (3, 'c', 0)")
		a.expect("order:1", "order:2", "order:3", "#team:a", "#team:c")
		a.Must("UPDATE orders SET price = 1 WHERE id = 3")
		if rows := a.Int("SELECT count(*) FROM corral_outbox"); rows != 2 {
			t.Errorf("an update of one row added %d rows, want one for each name", rows)
		}
		a.Must("UPDATE orders SET id = 9, team = 'A' WHERE id = 1; UPDATE orders SET team = 'b' WHERE id = 2")
		a.expect("order:1", "order:9", "order:2", "order:3", "#team:a", "#team:A", "#team:b", "#team:c")
		a.Must("INSERT INTO orders VALUES (3, 'd', 0) " + a.either("ON CONFLICT (id) DO UPDATE SET", "ON DUPLICATE KEY UPDATE") + " team = 'd'")
		a.Must("DELETE FROM orders WHERE id = 2; DELETE FROM orders WHERE id = 77")
		a.Must("BEGIN; DELETE FROM orders; ROLLBACK")
		a.expect("order:3", "#team:c", "#team:d", "order:2", "#team:b")
	})
}

func TestValuesAreWrittenAsClientsWriteThem(t *testing.T) {
	const id = "0a1b2c3d-0000-4000-8000-00000000abcd"
	type value struct{ kind, value, format, want string }
	common := []value{
		{"bigint", "-9007199254740993", "", "-9007199254740993"},
		{"decimal(6, 2)", "1.5", "", "1.50"},
		{"char(8)", "'ab'", "", "ab"},
		{"varchar(8)", "'É😀 '", "", "É😀 "},
		{"varchar(8)", "'AbC'", "|lower", "abc"},
		{"text", "repeat('é', 600)", "", digestOf("v:" + strings.Repeat("é", 600))},
		{"date", "'2026-01-02'", "", "2026-01-02"},
		{"boolean", "true", "|int", "1"},
		{"boolean", "false", "|bool", "false"},
		{"smallint", "1", "|bool", "true"},
		{"double precision", "0.1", "", "0.1"},
		{"time", "'01:30'", "", "01:30:00"},
	}
	own := map[bool][]value{true: {
		{"boolean", "true", "", "true"},
		{"uuid", "upper('" + id + "')::uuid", "", id},
		{"timestamptz", "'2026-01-02 01:30:00'", "|date", "2026-01-01"},
		{"timestamp", "'2026-01-02 01:30:00'", "", "2026-01-02 01:30:00"},
		{"bytea", `'\x6100'`, "", "a\x00"},
		{"bytea", `'\xff'`, "", digestOf("v:\xff")},
		{"bytea", `'\xAB01'`, "|hex", "ab01"},
		{"bytea", `uuid_send('` + id + `')`, "|uuid", id},
		{`text COLLATE "POSIX"`, "'x'", "", "x"},
		{"inet", "'10.0.0.1'", "", "10.0.0.1"},
		{"inet", "'10.0.0.1/8'", "", "10.0.0.1/8"},
	}, false: {
		{"boolean", "true", "", "1"},
		{"bit(4)", "b'101'", "", "5"},
		{"int(5) zerofill", "42", "", "42"},
		{"enum('new', 'paid')", "'paid'", "", "paid"},
		{"varchar(8) CHARACTER SET latin1", "'é'", "", "é"},
		{"varchar(8) CHARACTER SET utf16", "'é'", "", "é"},
		{"timestamp NULL", "'2026-01-02 01:30:00'", "", "2026-01-01 20:30:00"},
		{"datetime", "'2026-01-02 01:30:00'", "|date", "2026-01-02"},
		{"varbinary(4)", "x'6100'", "", "a\x00"},
		{"blob", "x'ff'", "", digestOf("v:\xff")},
		{"varbinary(4)", "x'AB01'", "|hex", "ab01"},
		{"binary(16)", "unhex(replace('" + id + "', '-', ''))", "|uuid", id},
	}}
	onEach(t, func(_ *testing.T, a *app) {
		values := slices.Concat(own[a.Engine == testbed.Postgres], common)
		if a.Engine == testbed.MariaDB {
			values = append(values, value{"uuid", "upper('" + id + "')", "", id})
		}
		var columns, literals, templates, want []string
		for i, v := range values {
			prefix := fmt.Sprint(i, ":")
			if strings.HasPrefix(v.want, "sha256:") {
				prefix = "v:"
			} else {
				v.want = prefix + v.want
			}
			columns, literals = append(columns, fmt.Sprintf("c%d %s", i, v.kind)), append(literals, v.value)
			templates, want = append(templates, fmt.Sprintf("%s{c%d%s}", prefix, i, v.format)), append(want, v.want)
		}
		a.Must("CREATE TABLE things (" + strings.Join(columns, ", ") + ")")
		a.track(keys("things", templates...))
		a.Must(a.either("SET DateStyle = German; SET TimeZone = 'Etc/GMT-5'", "SET time_zone = '+05:00'") +
			"; INSERT INTO things VALUES (" + strings.Join(literals, ", ") + "), (NULL" + strings.Repeat(", NULL", len(values)-1) + ")")
		a.expect(want...)
	})
}

func TestNamesAndTemplatesStayText(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		const text = `it's \' "; -- $q$ $$ %s @mark ? é /*`
		long := strings.Repeat("t", len(a.either("", "x"))+62)
		for _, table := range []string{"Order.Items", "a'b\"c`d\\ $q$ %d é", long + "1", long + "2"} {
			column := "Col'\"`}|\\ $q$%s"
			a.Must(fmt.Sprintf("CREATE TABLE %s (%s int, %s int)", a.quote(table), a.quote(column), a.quote("group")))
			a.track(keys(table, text+`{{{"`+strings.ReplaceAll(column, `"`, `""`)+`"}}}:{ GROUP }`, "constant"))
			a.Must("INSERT INTO " + a.quote(table) + " VALUES (1, 2)")
			a.expect(text+"{1}:2", "constant")
		}
		if tracked := a.status().Tracked; len(tracked) != 4 || tracked[0].Problem != "" {
			t.Errorf("status has %v", tracked)
		}
	})
}

// The triggers' own SQL has columns, aliases and variables with these names.
func TestATableMayHaveAnyOfTheTriggersOwnNames(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		names := strings.Fields("name bytes kind problem namespace name_bytes soft settle_ms due_ms r v n tracking name_0 names source old new")
		var columns, templates, want []string
		for _, name := range names {
			columns, templates = append(columns, a.quote(name)+" int DEFAULT 1"), append(templates, name+"{"+name+"}")
			want = append(want, name+"1")
		}
		for _, table := range []string{"r", "corral_new"} {
			a.Must("CREATE TABLE " + table + " (" + strings.Join(columns, ", ") + ")")
			a.track(keys(table, templates...))
			for _, write := range []string{"INSERT INTO %s (n) VALUES (1)", "UPDATE %s SET n = 1", a.either("TRUNCATE %s", "DELETE FROM %s")} {
				a.Must(fmt.Sprintf(write, table))
				a.expect(want...)
			}
		}
	})
}

func TestATableInAnotherSchemaWritesToThisOutbox(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		table := a.Name + "_sales.orders"
		a.Must("CREATE SCHEMA " + a.Name + "_sales; CREATE TABLE " + table + " (id int)")
		a.orders()
		a.track(keys(table, "sale:{id}"))
		a.Must("INSERT INTO " + table + " VALUES (1)")
		a.expect("sale:1")
		a.untrack(table, "")
		a.Must("INSERT INTO " + table + " VALUES (1); INSERT INTO orders (id) VALUES (2)")
		a.expect("order:2")
	})
}

func TestTrackRefusesWhatWouldFailAWrite(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.Must("CREATE TABLE orders (id int); CREATE VIEW recent AS SELECT * FROM orders")
		for want, tracking := range map[string]outbox.Tracking{
			`no table "Orders"`:         keys("Orders", "{id}"),
			`no column "di"; it has id`: keys("orders", "{di}"),
			"for binary columns":        keys("orders", "{id|hex}"),
			"not a table":               keys("recent", "{id}"),
			"itself":                    keys("corral_outbox", "{id}"),
			"templates":                 keys("orders"),
			"namespace":                 {Table: "orders", Namespace: "a b", Keys: []string{"k"}},
		} {
			if _, err := a.outbox.Track(t.Context(), tracking); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v, want %q", tracking, err, want)
			}
		}
		a.Must("DROP TABLE corral_outbox")
		change, err := a.outbox.Track(t.Context(), keys("orders", "{id}"))
		must(t, err)
		if a.outbox.Run(t.Context(), change.Statements) == nil {
			t.Error("triggers were made without an outbox")
		}
		a.Must("INSERT INTO orders VALUES (1)")
		// As a migration tool would run them.
		a.Must(strings.Join(append(a.outbox.Install(), change.Statements...), ";\n"))
		a.Must("INSERT INTO orders VALUES (2)")
		a.expect("2")
	})
}

func TestEachNamespaceHasItsOwnTracking(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		a.track(outbox.Tracking{Table: "orders", Namespace: "shop", Keys: []string{"o{id}"}, Soft: true, SettleMs: 2000})
		if change := a.track(keys("orders", "order:{id}", "new:{id}")); len(change.Cautions) != 1 || !strings.Contains(change.Cautions[0], "team:{team}") {
			t.Errorf("dropping a template gave the cautions %q", change.Cautions)
		}
		a.Must("INSERT INTO orders VALUES (1, 'a', 0)")
		a.expect("order:1", "new:1", "shop/o1 soft settle 2000")
		a.untrack("orders", "default")
		a.Must("UPDATE orders SET price = 1")
		a.expect("shop/o1 soft settle 2000")
		if got := fmt.Sprint(a.status().Tracked); got != "[{{orders shop [o{id}] [] true 2000} }]" {
			t.Errorf("status has %s", got)
		}
		a.untrack("orders", "")
		a.untrack("orders", "")
		a.untrack("gone", "")
		a.Must("DELETE FROM orders")
		a.expect()
		if left := a.Int(a.either("SELECT count(*) FROM pg_proc WHERE proname LIKE 'corral%'", "SELECT count(*) FROM information_schema.triggers WHERE trigger_schema = DATABASE()")); left != 0 {
			t.Errorf("untrack left %d objects", left)
		}
	})
}

func TestTrackingAgainMissesNoWrite(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		var want []string
		for round := range 2 {
			change, err := a.outbox.Track(t.Context(), keys("orders", "order:{id}", fmt.Sprint("{team}", round)))
			must(t, err)
			for _, statement := range change.Statements {
				id := len(want)
				a.Must(statement)
				a.Must(fmt.Sprintf("INSERT INTO orders (id) VALUES (%d)", id))
				want = append(want, fmt.Sprint("order:", id))
			}
		}
		a.expect(want...)
	})
}

func TestAMigrationNeverFailsTheApplicationsWrites(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		// One session, so that it keeps its plans.
		a.SetMaxOpenConns(1)
		a.orders()
		a.Must("INSERT INTO orders VALUES (1, 'a', 0); UPDATE orders SET price = 1")
		a.Must("ALTER TABLE orders " + a.either("ALTER id TYPE bigint", "MODIFY id bigint") + "; UPDATE orders SET id = 5000000000")
		a.expect("order:1", "order:5000000000", "#team:a")
		for _, migration := range []string{"RENAME COLUMN team TO crew", "DROP COLUMN crew"} {
			a.Must("ALTER TABLE orders " + migration + "; UPDATE orders SET price = price + 1")
			a.expect("order:5000000000")
			status := a.status()
			if len(status.SetAside) != 1 || !strings.Contains(status.SetAside[0].Problem, "gone from orders") || !strings.Contains(status.Tracked[0].Problem, `no column "team"`) {
				t.Errorf("after %s, status is %+v", migration, status)
			}
			a.Must("DELETE FROM corral_outbox")
		}
	})
}

func TestARenamedTableAndItsSuccessorAreTrackedApart(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		a.orders()
		a.Must("ALTER TABLE orders RENAME TO old_orders")
		a.orders()
		a.Must("INSERT INTO orders (id) VALUES (1); INSERT INTO old_orders (id) VALUES (2)")
		a.untrack("old_orders", "")
		a.Must("INSERT INTO orders (id) VALUES (3); INSERT INTO old_orders (id) VALUES (4)")
		a.expect("order:1", "order:2", "order:3")
	})
}

func TestTriggersLeaveTheLastInsertedIDAlone(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.SetMaxOpenConns(1)
		a.Must("CREATE TABLE posts (id serial, title text)")
		a.track(keys("posts", "a{id}", "b{id}", "c{id}"))
		a.Must("BEGIN; INSERT INTO posts (title) VALUES ('x'); SAVEPOINT s; INSERT INTO posts (title) VALUES ('y'); ROLLBACK TO s; INSERT INTO posts (title) VALUES ('z'); COMMIT")
		if id := a.Int(a.either("SELECT lastval()", "SELECT LAST_INSERT_ID()")); id != 3 {
			t.Errorf("the last id is %d, want 3", id)
		}
		a.expect("a1", "b1", "c1", "a3", "b3", "c3")
	})
}

func TestAWriterNeedsNoRightToTheOutbox(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		user := "writer_" + a.Name
		a.Must("CREATE USER " + user + a.either(" PASSWORD 'p@ss/#%w'", " IDENTIFIED BY 'p@ss/#%w'") + "; GRANT INSERT ON orders TO " + user)
		writer, err := connect.Open(fmt.Sprintf("%s://%s:p@ss/#%%w@%s/%s", a.Engine, user, a.Addr, a.Name))
		must(t, err)
		defer writer.Close()
		must(t, writer.Run(t.Context(), []string{a.either(
			"SET search_path = ''; CREATE TEMPORARY TABLE corral_outbox (id int); INSERT INTO public.orders (id) VALUES (1)",
			"INSERT INTO orders (id) VALUES (1)")}))
		a.expect("order:1")
	})
}

// Each replica of an application may run its migrations as it starts.
func TestSeveralCommandsMayMakeTheSameChangeAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.Must("DROP TABLE corral_outbox; CREATE TABLE orders (id int)")
		change, err := a.outbox.Track(t.Context(), keys("orders", "{id}"))
		must(t, err)
		for _, statements := range [][]string{a.outbox.Install(), change.Statements} {
			var commands sync.WaitGroup
			for range 3 {
				commands.Go(func() {
					if err := a.outbox.Run(t.Context(), statements); err != nil {
						t.Error(err)
					}
				})
			}
			commands.Wait()
		}
		a.Must("INSERT INTO orders VALUES (1)")
		a.expect("1")
	})
}

func TestTrackGivesUpRatherThanHoldUpWriters(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		long, err := a.Begin()
		must(t, err)
		defer long.Rollback() //nolint:errcheck // The test is over.
		_, err = long.Exec("INSERT INTO orders (id) VALUES (1)")
		must(t, err)
		change, err := a.outbox.Track(t.Context(), keys("orders", "other:{id}"))
		must(t, err)
		if err := a.outbox.Run(t.Context(), change.Statements); err == nil || !strings.Contains(err.Error(), "timeout") {
			t.Errorf("got %v, want a lock timeout", err)
		}
	})
}

func TestConcurrentWritersNeverFailOnTheOutbox(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		var c cache
		a.relay(&c)
		a.relay(&c)
		want := make([]string, 200)
		var writers sync.WaitGroup
		for writer := range 4 {
			writers.Go(func() {
				for id := writer; id < len(want); id += 4 {
					want[id] = fmt.Sprint("order:", id)
					if _, err := a.Exec(fmt.Sprintf("BEGIN; INSERT INTO orders (id) VALUES (%d); UPDATE orders SET price = 1 WHERE id = %[1]d; COMMIT", id)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		writers.Wait()
		a.AwaitOutbox(0)
		c.expect(t, want...)
	})
}

// A trigger keeps the strict mode in which it was made, whatever the writer's is.
func TestNoValueFailsAWriteOnMySQL(t *testing.T) {
	t.Parallel()
	for _, engine := range engines[1:] {
		a := newApp(t, testbed.SharedDatabase(t, engine))
		a.Must("CREATE TABLE things (t timestamp NULL, d datetime, e enum('a'), p point, was_text text, was_time timestamp NULL)")
		a.track(keys("things", "t{t}", "d{d|date}", "e{e}", "p{p|hex}", "{was_text}", "{was_time}"))
		a.Must("ALTER TABLE things MODIFY was_text blob, MODIFY was_time text")
		a.Must("SET sql_mode = ''; INSERT INTO things VALUES (0, 0, 'none', POINT(-1.1, 0), x'ff', 'soon')")
		if named := a.Int("SELECT count(*) FROM corral_outbox WHERE name IN ('d0000-00-00', 'e') OR name LIKE 'p00000000%'"); named != 3 {
			t.Errorf("%s made %d of three names", engine, named)
		}
		if a.Int("SELECT count(*) FROM corral_outbox WHERE due_ms IS NULL AND name = '{was_text}'") != 1 {
			t.Errorf("%s did not set aside the template whose column has another type", engine)
		}
	}
}

func TestTrackWarnsOfMySQLsCascades(t *testing.T) {
	t.Parallel()
	a := newApp(t, testbed.SharedDatabase(t, testbed.MariaDB))
	a.Must("CREATE TABLE users (id int PRIMARY KEY); CREATE TABLE posts (id int, author int, FOREIGN KEY (author) REFERENCES users (id) ON DELETE CASCADE)")
	if cautions := a.track(keys("posts", "{id}")).Cautions; len(cautions) != 1 || !strings.Contains(cautions[0], "cascade from users") {
		t.Errorf("the cautions are %q", cautions)
	}
}
