package outbox_test

import (
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/testbed"
)

func onPostgres(t *testing.T) *app {
	t.Parallel()
	return newApp(t, testbed.SharedDatabase(t, testbed.Postgres))
}

// queryCounter counts queries, and makes each take longer.
type queryCounter struct {
	atomic.Int64
	delay time.Duration
}

func (c *queryCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	time.Sleep(c.delay)
	return ctx
}

func (*queryCounter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestAnIdleRelayMakesAtMostTwentyQueriesASecondAndFewerIfTheyAreSlow(t *testing.T) {
	a := onPostgres(t)
	a.Must("INSERT INTO corral_outbox (kind, due_ms) VALUES ('set aside', NULL)")
	for delay, most := range map[time.Duration]int64{0: 40, 100 * time.Millisecond: 7} {
		config, err := pgx.ParseConfig(a.URL())
		must(t, err)
		queries := queryCounter{delay: delay}
		config.Tracer = &queries
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		outbox.NewRelay(outbox.Postgres(stdlib.OpenDB(*config), ""), nil, slog.New(slog.DiscardHandler)).Run(ctx, &cache{})
		cancel()
		if count := queries.Load(); count == 0 || count > most {
			t.Errorf("%d queries in 2 s, each delayed by %v", count, delay)
		}
	}
}

func TestTruncateInvalidatesItsRowsOrElseTheNamespace(t *testing.T) {
	a := onPostgres(t)
	a.Must("CREATE TABLE orders (id int); CREATE TABLE large AS SELECT generate_series(0, 100000) AS id; INSERT INTO orders VALUES (1), (2)")
	tracking := keys("orders", "{id}")
	tracking.SettleMs = 5
	a.track(tracking)
	a.track(keys("large", "{id}"))
	a.Must("TRUNCATE orders")
	a.expect("1 settle 5", "2 settle 5")
	a.Must("BEGIN ISOLATION LEVEL REPEATABLE READ; TRUNCATE orders; COMMIT")
	a.expect("*")
	a.Must("TRUNCATE large")
	a.expect("*")
}

func TestEveryWayIntoAPartitionIsSeen(t *testing.T) {
	a := onPostgres(t)
	a.Must(`CREATE TABLE orders (id int) PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF orders FOR VALUES FROM (0) TO (10);
		CREATE TABLE loose (id int)`)
	a.track(keys("orders", "o{id}"))
	a.track(keys("orders", "o{id}"))
	a.track(keys("loose", "l{id}"))
	a.Must("CREATE TABLE high PARTITION OF orders FOR VALUES FROM (10) TO (20); ALTER TABLE orders ATTACH PARTITION loose FOR VALUES FROM (20) TO (30)")
	a.Must("INSERT INTO orders VALUES (1), (21); INSERT INTO low VALUES (2); INSERT INTO high VALUES (11)")
	a.expect("o1", "o2", "o11", "o21", "l21")
	a.Must("UPDATE orders SET id = 12 WHERE id = 1; TRUNCATE low")
	a.expect("o1", "o12", "o2")
	a.Must("TRUNCATE orders")
	a.expect("o11", "o12", "o21", "l21")
	if tracked := a.status().Tracked; len(tracked) != 2 || tracked[0].Problem+tracked[1].Problem != "" {
		t.Errorf("status has %v", tracked)
	}
	a.untrack("orders", "")
	a.Must("INSERT INTO orders VALUES (1), (11), (21); TRUNCATE low")
	a.expect("l21")
}

func TestChildTablesAndReplicationAreSeen(t *testing.T) {
	a := onPostgres(t)
	a.orders()
	a.Must("BEGIN; SET LOCAL session_replication_role = replica; INSERT INTO orders (id) VALUES (1); COMMIT")
	a.expect("order:1")
	a.Must("CREATE TABLE archive (note text) INHERITS (orders)")
	a.track(keys("orders", "o{id}"))
	a.Must("INSERT INTO archive (id) VALUES (2); UPDATE orders SET id = id + 10")
	a.expect("o1", "o2", "o11", "o12")
	a.Must("ALTER TABLE orders DISABLE TRIGGER USER")
	if problem := a.status().Tracked[0].Problem; !strings.Contains(problem, "disabled") {
		t.Errorf("the problem is %q", problem)
	}
}

func TestResettingTheSessionInATransactionFailsNoWrite(t *testing.T) {
	a := onPostgres(t)
	a.orders()
	a.Must("BEGIN; INSERT INTO orders (id) VALUES (1), (2); RESET ALL; INSERT INTO orders (id) VALUES (3); COMMIT")
	a.expect("order:1", "order:2", "order:3")
}

func TestNamesLeaveAnyEncodingAsUTF8(t *testing.T) {
	a := onPostgres(t)
	for encoding, want := range map[string]string{"LATIN1": "é", "SQL_ASCII": digestOf("\xe9")} {
		name := a.Name + strings.ToLower(encoding)
		a.Must("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING " + encoding)
		b := newApp(t, testbed.OpenDatabase(t, a.Engine, a.Addr, name))
		b.Must(`INSERT INTO corral_outbox (kind, name) VALUES ('key', convert_from('\xe9', '` + encoding + `'))`)
		b.expect(want)
	}
}
