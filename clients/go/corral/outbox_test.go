package corral_test

import (
	"context"
	"database/sql"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"google.golang.org/grpc"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server/servertest"
)

// beginner opens a transaction through one driver. Its end commits it or rolls it back.
type beginner func(*testing.T, *testbed.Database) (tx corral.Tx, end func(commit bool))

// throughSQL runs a statement first, which changes how the connection reads text.
func throughSQL(wrap func(corral.SQLTx) corral.Tx, first string) beginner {
	return func(t *testing.T, db *testbed.Database) (corral.Tx, func(bool)) {
		tx, err := db.BeginTx(t.Context(), nil)
		must(t, err)
		_, err = tx.Exec(first)
		must(t, err)
		return wrap(tx), func(commit bool) {
			must(t, map[bool]func() error{true: tx.Commit, false: tx.Rollback}[commit]())
		}
	}
}

func throughPgx(t *testing.T, db *testbed.Database) (corral.Tx, func(bool)) {
	conn, err := pgx.Connect(t.Context(), db.URL())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	must(t, err)
	return corral.PgxTx(tx), func(commit bool) {
		must(t, map[bool]func(context.Context) error{true: tx.Commit, false: tx.Rollback}[commit](t.Context()))
	}
}

func withOutbox(t *testing.T, server *testbed.SQLServer) *testbed.Database {
	db := server.NewDatabase(t)
	if said, err := exec.Command(testbed.CorralBinary(t), "outbox", "install", "--database", db.URL()).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	return db
}

func outboxRows(db *testbed.Database, where string) int {
	return db.Int("SELECT count(*) FROM corral_outbox WHERE " + where)
}

func TestOutbox(t *testing.T) {
	t.Parallel()
	for engine, drivers := range map[testbed.Engine]map[string]beginner{
		testbed.Postgres: {"pgx": throughPgx, "sql": throughSQL(corral.PostgresTx, "SET LOCAL escape_string_warning = off")},
		testbed.MariaDB:  {"latin1": throughSQL(corral.MySQLTx, "SET NAMES latin1, sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'")},
	} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			server := testbed.StartSQL(t, engine)
			for name, begin := range drivers {
				t.Run(name+" names arrive exactly", func(t *testing.T) { namesArriveExactly(t, withOutbox(t, server), begin) })
				t.Run(name+" rows", func(t *testing.T) { rowsFollowTheTransaction(t, withOutbox(t, server), begin) })
			}
			t.Run("mistakes", func(t *testing.T) { mistakesAreReported(t, server) })
			if engine == testbed.Postgres {
				t.Run("the manual", func(t *testing.T) { theManualsWriteInvalidates(t, withOutbox(t, server)) })
			}
		})
	}
}

func namesArriveExactly(t *testing.T, db *testbed.Database, begin beginner) {
	ctx, relay := t.Context(), testbed.Serve(t, "--outbox", db.URL())
	client := connect(t, relay.Addr(), corral.Options{Namespace: "shop"})
	cache := stringCache(client)
	names := []string{"a\x00b", "\xff", "café 🐎", `'); --`, `\`, "? $1 :a %s", "A ", "\n", strings.Repeat("é", 512), strings.Repeat("k", 1025)}
	values := map[string]string{}
	for _, name := range names {
		must(t, cache.Put(ctx, "tagged "+name, "old", corral.Tagged(name)))
		values[name] = "old"
	}
	for i := range 1200 {
		values[fmt.Sprint("key:", i)] = "old"
	}
	must(t, cache.PutMany(ctx, values))
	spared := []string{"a", "A", "a ", "caf"}
	for _, key := range spared {
		must(t, cache.Put(ctx, key, "kept"))
	}
	var keys []string
	for key := range values {
		keys = append(keys, key)
	}

	tx, end := begin(t, db)
	_, err := client.InvalidateInTx(ctx, tx, corral.Invalidation{Keys: keys, Tags: names})
	must(t, err)
	end(true)
	eventually(t, "the outbox is empty", func() bool { return outboxRows(db, "true") == 0 })
	for _, name := range names {
		keys = append(keys, "tagged "+name)
	}
	left, err := cache.GetMany(ctx, append(keys, spared...))
	must(t, err)
	for key, result := range left {
		equal(t, fmt.Sprintf("%.20q", key), result.Value, "kept")
	}
	equal(t, "values left", len(left), len(spared))
}

func rowsFollowTheTransaction(t *testing.T, db *testbed.Database, begin beginner) {
	client, cache := start(t)
	for _, commit := range []bool{false, true} {
		must(t, cache.Put(t.Context(), "k", "old"))
		ctx, cancel := context.WithCancel(t.Context())
		tx, end := begin(t, db)
		_, err := client.InvalidateInTx(ctx, tx, corral.Invalidation{Tags: []string{"t"}, Soft: true, Settle: 1500 * time.Millisecond})
		must(t, err)
		_, err = client.InvalidateInTx(ctx, tx, corral.Invalidation{All: true})
		must(t, err)
		keys := []string{"k", "k"}
		pending, err := cache.InvalidateInTx(ctx, tx, keys...)
		must(t, err)
		clear(keys)
		cancel()
		end(commit)

		_, err = cache.Get(t.Context(), "k")
		must(t, err)
		must(t, pending.Send(ctx))
		_, err = cache.Get(t.Context(), "k")
		wantError(t, err, corral.ErrMiss)
	}
	equal(t, "rows", outboxRows(db, "namespace = 'default'"), 3)
	equal(t, "tags", outboxRows(db, "kind = 'tag' AND name = 't' AND soft AND settle_ms = 1500"), 1)
	equal(t, "others", outboxRows(db, "kind IN ('key', 'all') AND NOT soft AND settle_ms = 0"), 2)
}

func mistakesAreReported(t *testing.T, server *testbed.SQLServer) {
	client, _ := start(t)
	right, wrong := corral.PostgresTx, corral.MySQLTx
	if server.Engine != testbed.Postgres {
		right, wrong = wrong, right
	}
	add := func(db *testbed.Database, wrap func(corral.SQLTx) corral.Tx, what corral.Invalidation) error {
		tx, end := throughSQL(wrap, "SELECT 1")(t, db)
		defer end(false)
		pending, err := client.InvalidateInTx(t.Context(), tx, what)
		must(t, pending.Send(t.Context()))
		return err
	}
	db, key := withOutbox(t, server), corral.Invalidation{Keys: []string{"k"}}
	wantMessage(t, add(server.NewDatabase(t), right, key), "corral_outbox")
	wantMessage(t, add(db, wrong, key), "add to the outbox")
	wantMessage(t, add(db, func(corral.SQLTx) corral.Tx { return corral.Tx{} }, key), "no transaction")
	wantMessage(t, add(db, right, corral.Invalidation{Tags: []string{""}}), "a tag is empty")
	wantMessage(t, add(db, right, corral.Invalidation{All: true, Settle: time.Second}), "cannot go with All")
	wantMessage(t, add(db, right, corral.Invalidation{Keys: key.Keys, Settle: 2 * time.Hour}), "Settle")
}

func theManualsWriteInvalidates(t *testing.T, db *testbed.Database) {
	client, cache := start(t)
	db.Must("CREATE TABLE products AS SELECT '1'::text AS id, 5 AS price")
	must(t, cache.Put(t.Context(), "price:1", "5"))
	must(t, setPrice(t.Context(), db.DB, client, "1", 6))
	_, err := cache.Get(t.Context(), "price:1")
	wantError(t, err, corral.ErrMiss)
	equal(t, "rows", outboxRows(db, "name = 'price:1'"), 1)
	equal(t, "the price", db.Int("SELECT price FROM products"), 6)
}

// countingTx stands for a database where only the number of statements matters.
type countingTx struct{ statements int }

func (*countingTx) Commit() error { return nil }

func (c *countingTx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	c.statements++
	return nil, nil
}

func TestManyNamesTakeFewStatements(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	var tx countingTx
	keys := make([]string, 1001)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	_, err := cache.InvalidateInTx(t.Context(), corral.MySQLTx(&tx), keys...)
	must(t, err)
	equal(t, "statements", tx.statements, 3)
}

func TestSendGivesUpOnAServerThatNeverFinishes(t *testing.T) {
	t.Parallel()
	// The server answers every probe, so only Send's own limit ends the call.
	stuck := grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if strings.HasSuffix(method, "/Invalidate") {
			<-ctx.Done()
		}
		return invoke(ctx, method, req, reply, cc, opts...)
	})
	client := connect(t, servertest.Start(t).Addr(), corral.Options{Timeout: 300 * time.Millisecond, DialOptions: []grpc.DialOption{stuck}})
	pending, err := client.InvalidateInTx(t.Context(), corral.MySQLTx(&countingTx{}), corral.Invalidation{All: true})
	must(t, err)
	sent := make(chan error, 1)
	go func() { sent <- pending.Send(context.Background()) }()
	select {
	case err := <-sent:
		wantMessage(t, err, "invalidate")
	case <-time.After(10 * time.Second):
		t.Fatal("Send is still waiting")
	}
}

func TestTheClientLinksNoDatabaseDriver(t *testing.T) {
	t.Parallel()
	imports, err := exec.Command("go", "list", "-deps", ".").Output()
	must(t, err)
	for _, driver := range []string{"jackc", "go-sql-driver"} {
		equal(t, "it imports "+driver, strings.Contains(string(imports), driver), false)
	}
}
