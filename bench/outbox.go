package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

const (
	writesPerSecond = 200
	// drainLimit ends a run whose backlog does not drain.
	drainLimit = 5 * time.Minute
)

type outboxTable struct{ id, title string }

var (
	relayTable   = outboxTable{"outbox", "The outbox: from a commit to its invalidation, and an idle relay"}
	writesTable  = outboxTable{"outbox-writes", "The outbox: an UPDATE of one row"}
	backlogTable = outboxTable{"outbox-backlog", "The outbox: a backlog of a million rows"}
)

// outboxBench is one server that relays for one database. A trigger follows the table tracked.
type outboxBench struct {
	*bench
	// name is the database's row in the tables.
	name   string
	db     *testbed.Database
	store  *testbed.Valkey
	relay  *testbed.Server
	client *corral.Client
	// cached are the keys of the table's first rows.
	cached []string
}

func (b *bench) measureOutbox() {
	for _, database := range []struct {
		name   string
		engine testbed.Engine
	}{{"PostgreSQL", testbed.Postgres}, {"MySQL", testbed.MySQL}} {
		b.scope(func(b *bench) {
			o := &outboxBench{bench: b, name: database.name, db: testbed.StartSQL(b, database.engine).NewDatabase(b), store: testbed.Standalone(b)}
			rows := o.fill()
			o.countIdleQueries()
			o.relay = testbed.Serve(b, "--valkey", o.store.URL(), "--outbox", o.db.URL())
			o.client = b.connect(o.relay.Addr(), corral.Options{})
			o.timeCommits()
			o.compareWrites()
			o.drain(rows)
		})
	}
}

func (o *outboxBench) set(table outboxTable, column string, unit report.Unit, figure float64) {
	o.report.Table(table.id, table.title).Set(o.name, report.Column{Name: column, Unit: unit}, figure)
}

func (o *outboxBench) fill() (rows int) {
	var version string
	o.must(o.db.QueryRow("SELECT version()").Scan(&version))
	o.machine.add(o.name, version)
	o.db.SetMaxIdleConns(16)
	rows = size(o.bench, 1_000_000, 2000)
	o.db.Must("CREATE TABLE tracked (id int PRIMARY KEY, version int DEFAULT 0)")
	o.db.Must("CREATE TABLE untracked (id int PRIMARY KEY, version int DEFAULT 0)")
	for table, count := range map[string]int{"tracked": rows, "untracked": rows / 10} {
		o.db.Must("INSERT INTO " + table + " (id) VALUES (0)")
		for have := 1; have < count; have *= 2 {
			o.db.Must(fmt.Sprintf("INSERT INTO %s (id) SELECT id + %d FROM %[1]s WHERE id < %[3]d", table, have, count-have))
		}
	}
	for id := range rows / 10 {
		o.cached = append(o.cached, fmt.Sprint("row:", id))
	}
	o.db.Outbox("install")
	o.db.Outbox("track", "--table", "tracked", "--key", "row:{id}")
	return rows
}

func (o *outboxBench) put(keys []string) {
	values := map[string][]byte{}
	for _, key := range keys {
		values[key] = make([]byte, 100)
	}
	o.must(rawCache(o.client).PutMany(context.Background(), values))
}

func (o *outboxBench) update(table string, id int) error {
	_, err := o.db.Exec(fmt.Sprintf("UPDATE %s SET version = version + 1 WHERE id = %d", table, id))
	return err
}

// countIdleQueries counts on the wire, since the databases' own counts lag or leave out pings.
func (o *outboxBench) countIdleQueries() {
	o.scope(func(b *bench) {
		var requests atomic.Int64
		counted := testbed.OpenDatabase(b, o.db.Engine, b.countingProxy(o.db.Addr, &requests), o.db.Name)
		testbed.Serve(b, "--valkey", o.store.URL(), "--outbox", counted.URL())
		time.Sleep(time.Second) // Its connections are made by then.
		before, start := requests.Load(), time.Now()
		time.Sleep(size(b, 4*time.Second, 300*ms))
		rate := float64(requests.Load()-before) / time.Since(start).Seconds()
		o.set(relayTable, "Queries when idle", report.PerSecond, rate)
		b.report.Judge(report.Target{Name: "An idle relay's queries (" + o.name + ")", Unit: report.PerSecond, Value: rate, Limit: 20})
	})
}

// timeCommits finds the time from the return of an UPDATE until a subscriber hears of its key.
func (o *outboxBench) timeCommits() {
	keys := o.cached[:size(o.bench, 10*writesPerSecond, 20)]
	o.put(keys)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var heard sync.Map
	var listening atomic.Bool
	go o.client.Subscribe(ctx, nil, func(event corral.Event) { //nolint:errcheck // Without its events, the wait below fails.
		listening.Store(true)
		for _, key := range event.Keys {
			heard.LoadOrStore(key, time.Now())
		}
	})
	o.await("a subscription", listening.Load)

	committed, start := make([]time.Time, len(keys)), time.Now()
	o.forEach(keys, 16, func(id int, _ string) error {
		time.Sleep(time.Until(start.Add(time.Duration(id) * time.Second / writesPerSecond)))
		defer func() { committed[id] = time.Now() }()
		return o.update("tracked", id)
	})
	rate, delays := float64(len(keys))/time.Since(start).Seconds(), make([]float64, len(keys))
	for id, key := range keys {
		o.await("the invalidation of "+key, func() bool {
			at, ok := heard.Load(key)
			if ok {
				delays[id] = max(at.(time.Time).Sub(committed[id]).Seconds(), 0)
			}
			return ok
		})
	}
	p99 := report.Percentile(delays, 0.99)
	o.set(relayTable, "p50", report.Seconds, report.Median(delays))
	o.set(relayTable, "p99", report.Seconds, p99)
	o.report.Judge(report.Target{
		Name: "From a commit to its invalidation through a trigger, p99 (" + o.name + ")", Unit: report.Seconds, Value: p99, Limit: 0.1,
		Detail: fmt.Sprintf("at %.0f writes a second", rate),
	})
}

func (b *bench) await(what string, holds func() bool) {
	testbed.Eventually(b, func() error {
		if !holds() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}

func (o *outboxBench) compareWrites() {
	writes := func(table string) operation {
		var id int
		return operation{table, 1, func(int) error {
			id = (id + 1) % len(o.cached)
			return o.update(table, id)
		}}
	}
	times := o.timeEach(writes("tracked"), writes("untracked"))
	o.set(writesTable, "Untracked", report.Seconds, times["untracked"])
	o.set(writesTable, "Tracked", report.Seconds, times["tracked"])
	o.set(writesTable, "Ratio", report.Ratio, times["tracked"]/times["untracked"])
}

// drain times the backlog of an UPDATE of every row, from its commit, while a caller reads another key.
func (o *outboxBench) drain(rows int) {
	o.await("an empty outbox", o.outboxIsEmpty)
	o.put(append([]string{"other"}, o.cached...))
	o.db.Must("UPDATE tracked SET version = version + 1")

	start, before, cache := time.Now(), o.residentBytes(), rawCache(o.client)
	draining, drained := context.WithCancel(context.Background())
	defer drained()
	var reader errgroup.Group
	var reads []float64
	reader.Go(func() error {
		for ; len(reads) == 0 || draining.Err() == nil; time.Sleep(2 * ms) {
			asked := time.Now()
			if _, err := cache.Fetch(context.Background(), "other", missed); err != nil {
				return fmt.Errorf("a read during the backlog: %w", err)
			}
			reads = append(reads, time.Since(asked).Seconds())
		}
		return nil
	})
	most := before
	for ; !o.outboxIsEmpty(); time.Sleep(50 * ms) {
		if most = max(most, o.residentBytes()); time.Since(start) > drainLimit {
			o.Fatalf("the backlog has not drained in %v", drainLimit)
		}
	}
	rate := float64(rows) / time.Since(start).Seconds()
	drained()
	o.must(reader.Wait())
	if left, err := cache.GetMany(context.Background(), o.cached); err != nil || len(left) > 0 {
		o.Fatalf("%d values outlived the backlog (%v)", len(left), err)
	}
	o.set(backlogTable, "Rows relayed", report.PerSecond, rate)
	o.set(backlogTable, "The server's memory before", report.Bytes, before)
	o.set(backlogTable, "At most", report.Bytes, most)
	o.set(backlogTable, "A hit meanwhile, p99", report.Seconds, report.Percentile(reads, 0.99))
	o.report.Judge(report.Target{
		Name: "Rows relayed from a backlog of a million (" + o.name + ")", Unit: report.PerSecond, Value: rate, Limit: 20_000, AtLeast: true,
	})
}

// outboxIsEmpty looks from the end, where the rows that were deleted are not in the way.
func (o *outboxBench) outboxIsEmpty() bool {
	err := o.db.QueryRow("SELECT id FROM corral_outbox ORDER BY id DESC LIMIT 1").Scan(new(int64))
	if errors.Is(err, sql.ErrNoRows) {
		return true
	}
	o.must(err)
	return false
}

func (o *outboxBench) residentBytes() float64 {
	process, err := procfs.NewProc(o.relay.PID())
	o.must(err)
	stat, err := process.Stat()
	o.must(err)
	return float64(stat.ResidentMemory())
}
