//go:build slow

package integration_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

func outboxOn(t *testing.T, engine testbed.Engine) *testbed.Database {
	db := testbed.SharedDatabase(t, engine)
	db.Outbox("install")
	return db
}

func addKeys(db *testbed.Database, namespace, prefix string, count int) {
	rows := make([]string, count)
	for i := range rows {
		rows[i] = fmt.Sprintf("('%s', 'key', '%s%d')", namespace, prefix, i)
	}
	db.Must("INSERT INTO corral_outbox (namespace, kind, name) VALUES " + strings.Join(rows, ", "))
}

// A relay is frozen in mid-batch: the replica that it waits for is frozen first.
func TestTheDatabaseTakesAFrozenRelaysRowsBack(t *testing.T) {
	t.Parallel()
	pooled, _ := testbed.PgBouncer(t, outboxOn(t, testbed.Postgres))
	databases := []*testbed.Database{outboxOn(t, testbed.Postgres), outboxOn(t, testbed.MariaDB), pooled}
	together(len(databases), func(i int) {
		db := databases[i]
		t.Run(fmt.Sprint(i, db.Engine), func(t *testing.T) {
			valkey := testbed.Standalone(t, testbed.Replicas(1))
			frozen := testbed.Serve(t, "--valkey", valkey.URL(), "--min-replicas", "1", "--outbox", db.URL())
			valkey.Nodes[1].Freeze()
			addKeys(db, "default", "k", 1)
			testbed.Eventually(t, func() error {
				if db.Int("SELECT count(*) FROM corral_outbox WHERE due_ms > 0") != 1 {
					return fmt.Errorf("the row is not kept for its replica")
				}
				return nil
			})
			locked := func() bool {
				return db.Int("SELECT count(*) FROM (SELECT id FROM corral_outbox FOR UPDATE SKIP LOCKED) unlocked") == 0
			}
			testbed.Eventually(t, func() error {
				if locked() {
					if frozen.Freeze(); locked() {
						return nil
					}
					frozen.Thaw()
				}
				return fmt.Errorf("the relay does not hold the row")
			})
			testbed.Serve(t, "--valkey", valkey.URL(), "--outbox", db.URL())
			addKeys(db, "default", "later", 1)
			db.AwaitOutbox(0)
		})
	})
}

func TestRowsOfALostShardWaitWhileTheOthersAreApplied(t *testing.T) {
	t.Parallel()
	db := outboxOn(t, testbed.Postgres)
	s := deploy(t, testbed.Cluster(t), 1, "--outbox", db.URL()).site(t)
	const keys = 60
	cache := s.cache(0)
	for i := range keys {
		wantValue(t, cache, fmt.Sprint("k", i), returning("old"), "old")
	}
	// Without the event channel no invalidation succeeds, so that shard stays.
	var victim *testbed.Node
	for _, node := range s.valkey.Primaries() {
		if channels, _ := node.Do("PUBSUB", "SHARDCHANNELS").AsStrSlice(); len(channels) == 0 {
			victim = node
		}
	}
	lost, err := victim.Do("KEYS", "corral:*:"+s.namespace+":k*").AsStrSlice()
	need(t, err)
	victim.Freeze()
	addKeys(db, s.namespace, "k", keys)
	db.AwaitOutbox(len(lost))
	victim.Thaw()
	db.AwaitOutbox(0)
	for i := range keys {
		wantValue(t, cache, fmt.Sprint("k", i), returning("new"), "new")
	}
}

func TestARelayOutlastsItsDatabasesCrashAndFreeze(t *testing.T) {
	t.Parallel()
	engines := []testbed.Engine{testbed.Postgres, testbed.MariaDB}
	together(len(engines), func(i int) {
		t.Run(string(engines[i]), func(t *testing.T) {
			sql := testbed.StartSQL(t, engines[i])
			db := sql.NewDatabase(t)
			db.Outbox("install")
			db.SetMaxIdleConns(0)
			s := deploy(t, nil, 1, "--embedded", "--outbox", db.URL()).site(t)
			for _, fault := range [][2]func(){{sql.Kill, sql.Restart}, {sql.Freeze, sql.Thaw}} {
				awaitMetric(t, s.servers[0], "corral_outbox_up", 1)
				fault[0]()
				awaitMetric(t, s.servers[0], "corral_outbox_up", 0)
				s.servers[0].AwaitReady()
				wantValue(t, s.cache(0), "k0", returning("old"), "old")
				fault[1]()
				addKeys(db, s.namespace, "k", 1)
				db.AwaitOutbox(0)
				wantValue(t, s.cache(0), "k0", returning("new"), "new")
				need(t, s.cache(0).Invalidate(t.Context(), "k0"))
			}
		})
	})
}
