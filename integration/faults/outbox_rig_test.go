//go:build slow

package faults_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

const (
	// rowsPerEpisode are cached before an episode, which changes each at most once: a
	// second write of a row would make up for the loss of the first one's invalidation.
	rowsPerEpisode = 2000
	// writerVariable makes this program a writer that commits, and waits to be killed.
	writerVariable = "FAULTS_OUTBOX_WRITER"
)

// shop is an application that never calls Invalidate. A trigger follows its rows with an
// even id. The others' writers add an invalidation to their transaction, of a key or a tag.
type shop struct {
	db     *testbed.Database
	client *corral.Client
}

func tableOf(id int) string { return [...]string{"tracked", "plain"}[id%2] }

func rowKey(id int) string { return fmt.Sprint("row:", id) }

// change writes a row, and leaves the commit to its caller.
func (s shop) change(ctx context.Context, id int) (*sql.Tx, error) {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	_, err = tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET version = 1 WHERE id = %d", tableOf(id), id))
	if err == nil && tableOf(id) == "plain" {
		in, what := corral.MySQLTx(tx), corral.Invalidation{Keys: []string{rowKey(id)}}
		if s.db.Engine == testbed.Postgres {
			in = corral.PostgresTx(tx)
		}
		if id%4 == 1 {
			what.Keys, what.Tags = nil, what.Keys
		}
		_, err = s.client.InvalidateInTx(ctx, in, what)
	}
	if err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return tx, nil
}

func (s shop) write(id int) error {
	tx, err := s.change(context.Background(), id)
	if err != nil {
		return err
	}
	return tx.Commit()
}

func writeIfAsked() {
	words := strings.Fields(os.Getenv(writerVariable))
	if len(words) == 0 {
		return
	}
	log.Fatal(testbed.Run(func(tb testbed.TB) {
		id, _ := strconv.Atoi(words[4])
		client, err := corral.Connect(words[3], corral.Options{})
		if err == nil {
			err = shop{testbed.OpenDatabase(tb, testbed.Engine(words[0]), words[1], words[2]), client}.write(id)
		}
		if err != nil {
			tb.Fatalf("%v", err)
		}
		fmt.Println("committed")
		time.Sleep(time.Minute)
	}))
}

// outboxRig is a shop, a server for its reads, and two more that relay its outbox.
type outboxRig struct {
	shop
	sql    *testbed.SQLServer
	valkey *testbed.Node
	reader *testbed.Server
	relays [2]*testbed.Server
	// links are between the relays and Valkey.
	links [2]*testbed.Proxy
	cache *corral.Cache[int]
	// rows is how many the episodes have made.
	rows int
}

func newOutboxRig(t *testing.T, engine testbed.Engine) *outboxRig {
	t.Helper()
	valkey := testbed.Standalone(t)
	r := &outboxRig{sql: testbed.StartSQL(t, engine), valkey: valkey.Nodes[0], reader: testbed.Serve(t, "--valkey", valkey.URL())}
	r.db = r.sql.NewDatabase(t)
	r.db.SetMaxIdleConns(16)
	for id := range 2 {
		r.db.Must("CREATE TABLE " + tableOf(id) + " (id int PRIMARY KEY, version int DEFAULT 0)")
	}
	r.db.Outbox("install")
	r.db.Outbox("track", "--table", "tracked", "--key", "row:{id}")
	for i := range r.relays {
		r.links[i] = testbed.NewProxy(t, r.valkey.Addr())
		r.relays[i] = testbed.Serve(t, "--valkey", valkey.URLVia(r.links[i].Addr()), "--outbox", r.db.URL())
	}
	var err error
	r.client, err = corral.Connect(r.reader.Addr(), corral.Options{Logger: slog.New(slog.DiscardHandler)})
	need(t, err)
	t.Cleanup(func() { _ = r.client.Close() })
	r.cache = corral.NewCache[int](r.client, corral.Policy{TTL: time.Hour, Beta: corral.Off})
	return r
}

// outboxEpisode is one fault, with rows of its own, and readers and writers that go on through it.
type outboxEpisode struct {
	*outboxRig
	t *testing.T
	// keys are those of the rows from first on.
	keys  []string
	first int
	// taken counts the rows that writers have begun to change.
	taken, committed, failedWrites, reads atomic.Int64
	slowestWrite                          atomic.Int64
	// stopWriters returns once the last write has ended.
	stopWriters func()
}

func (r *outboxRig) begin(t *testing.T) *outboxEpisode {
	t.Helper()
	e := &outboxEpisode{outboxRig: r, t: t, first: r.rows}
	values := map[string][]string{}
	for ; r.rows < e.first+rowsPerEpisode; r.rows++ {
		e.keys = append(e.keys, rowKey(r.rows))
		values[tableOf(r.rows)] = append(values[tableOf(r.rows)], fmt.Sprintf("(%d)", r.rows))
	}
	for table, ids := range values {
		r.db.Must("INSERT INTO " + table + " (id) VALUES " + strings.Join(ids, ","))
	}
	e.awaitEmptyOutbox()
	testbed.Eventually(t, e.warm)
	e.repeat(2, 5*time.Millisecond, e.read)
	e.stopWriters = e.repeat(3, 30*time.Millisecond, e.writeNext)
	e.awaitWrites(10)
	return e
}

func (e *outboxEpisode) warm() error {
	_, err := e.cache.FetchMany(e.t.Context(), e.keys, func(_ context.Context, items corral.Items) (map[string]int, error) {
		versions := map[string]int{}
		for key, item := range items {
			item.Tag(key)
			versions[key] = 0
		}
		return versions, nil
	})
	if cached, _ := e.cache.GetMany(e.t.Context(), e.keys); err == nil && len(cached) < len(e.keys) {
		err = fmt.Errorf("only %d rows are cached", len(cached))
	}
	return err
}

// repeat has callers do something, with pauses, until the episode ends or they are stopped.
func (e *outboxEpisode) repeat(callers int, pause time.Duration, do func()) (stop func()) {
	running, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for range callers {
		group.Go(func() {
			for ; running.Err() == nil; time.Sleep(pause) {
				do()
			}
		})
	}
	stop = func() {
		cancel()
		group.Wait()
	}
	e.t.Cleanup(stop)
	return stop
}

// read fetches a row that has just been written, or is about to be. Its load is slow
// enough to race with both the write and the invalidation.
func (e *outboxEpisode) read() {
	id := e.first + min(max(int(e.taken.Load())+5-rand.N(30), 0), rowsPerEpisode-1)
	if rand.N(4) == 0 && id >= e.first+int(e.taken.Load()) {
		// Only a row that has yet to change is rebuilt by force, so no lost invalidation is hidden.
		_, _ = e.cache.Fetch(e.t.Context(), rowKey(id), e.loader(id), corral.ForceRefresh())
	} else if _, err := e.cache.Fetch(e.t.Context(), rowKey(id), e.loader(id)); err == nil {
		e.reads.Add(1)
	}
}

func (e *outboxEpisode) loader(id int) corral.Loader[int] {
	return func(ctx context.Context, item *corral.Item) (version int, err error) {
		item.Tag(item.Key())
		err = e.db.QueryRowContext(ctx, fmt.Sprintf("SELECT version FROM %s WHERE id = %d", tableOf(id), id)).Scan(&version)
		time.Sleep(rand.N(100 * time.Millisecond))
		return version, err
	}
}

// take returns a row that nobody has changed. Once there is none, it gives the last one again.
func (e *outboxEpisode) take() int { return e.first + min(int(e.taken.Add(1)), rowsPerEpisode) - 1 }

func (e *outboxEpisode) writeNext() {
	start := time.Now()
	if err := e.write(e.take()); err != nil {
		e.failedWrites.Add(1)
		return
	}
	e.committed.Add(1)
	for took, slowest := int64(time.Since(start)), e.slowestWrite.Load(); took > slowest; slowest = e.slowestWrite.Load() {
		e.slowestWrite.CompareAndSwap(slowest, took)
	}
}

func (e *outboxEpisode) await(what string, holds func() bool) {
	e.t.Helper()
	testbed.Eventually(e.t, func() error {
		if !holds() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

func (e *outboxEpisode) awaitWrites(more int64) {
	e.t.Helper()
	want := e.committed.Load() + more
	e.await("writes", func() bool { return e.committed.Load() >= want })
}

func (e *outboxEpisode) awaitEmptyOutbox() {
	e.t.Helper()
	e.await("an empty outbox", func() bool { return e.count("SELECT id FROM corral_outbox") == 0 })
}

// count returns how many rows a query gives, or -1 if it fails.
func (e *outboxEpisode) count(query string) (count int) {
	tx, err := e.db.BeginTx(e.t.Context(), &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return -1
	}
	defer tx.Rollback() //nolint:errcheck // It wrote nothing.
	if err := tx.QueryRow("SELECT count(*) FROM (" + query + ") counted").Scan(&count); err != nil {
		return -1
	}
	return count
}

// inMidBatch reports whether a relay has locked rows. No other relay may be running.
func (e *outboxEpisode) inMidBatch() bool {
	var oldest int64
	if err := e.db.QueryRow("SELECT min(id) FROM corral_outbox").Scan(&oldest); err != nil {
		return false
	}
	row := fmt.Sprint("SELECT id FROM corral_outbox WHERE id = ", oldest)
	return e.count(row+" FOR UPDATE SKIP LOCKED") == 0 && e.count(row) == 1
}

// outdated returns the keys whose cached values differ from their rows.
func (e *outboxEpisode) outdated() (keys []string) {
	e.t.Helper()
	var cached map[string]corral.Result[int]
	testbed.Eventually(e.t, func() (err error) {
		cached, err = e.cache.GetMany(e.t.Context(), e.keys)
		return err
	})
	rows, err := e.db.Query(fmt.Sprintf("SELECT * FROM (SELECT * FROM tracked UNION ALL SELECT * FROM plain) every_row WHERE id >= %d", e.first))
	need(e.t, err)
	defer rows.Close()
	for rows.Next() {
		var id, version int
		need(e.t, rows.Scan(&id, &version))
		if result, ok := cached[rowKey(id)]; ok && result.Value != version {
			keys = append(keys, rowKey(id))
		}
	}
	need(e.t, rows.Err())
	return keys
}
