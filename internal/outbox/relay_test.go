package outbox_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestEachKindOfRowIsApplied(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		must(t, a.outbox.Run(t.Context(), a.outbox.Install()))
		a.Must(`INSERT INTO corral_outbox (namespace, kind, name) VALUES
			('default', 'key', 'k'), ('default', 'key', 'K'), ('default', 'key', 'k '), (NULL, 'tag', 't'), ('', 'tag', 'é😀'), ('Shop', 'all', NULL)`)
		a.Must(`INSERT INTO corral_outbox (kind, name, soft, settle_ms) VALUES ('key', 's', true, 0), ('tag', 'r', NULL, 1500), ('key', 'n', false, NULL)`)
		a.expect("k", "K", "k ", "#t", "#é😀", "Shop/*", "s soft", "#r settle 1500", "n")
	})
}

func TestLongAndBinaryNamesBecomeTheClientsDigests(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		names := []string{strings.Repeat("é", 512), strings.Repeat("é", 512) + "x", strings.Repeat("huge", 1<<20), `a\x41`}
		for _, name := range names {
			a.add("key", name)
		}
		a.Must("INSERT INTO corral_outbox (kind, " + a.either(`name_bytes) VALUES ('key', '\xff')`, "name) VALUES ('key', x'ff')"))
		var want []string
		for _, name := range append(names, "\xff") {
			want = append(want, corral.StoredKey(name))
		}
		a.expect(want...)
	})
}

func TestMalformedRowsAreSetAsideAndBlockNothing(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.Must(`INSERT INTO corral_outbox (namespace, kind, name, settle_ms) VALUES
			('a b', 'key', 'x', 0), (repeat('n', 100000), 'key', 'x', 0), ('é', 'key', 'x', 0), ('default', 'keys', 'x', 0), ('default', NULL, 'x', 0),
			('default', 'key', '', 0), ('default', 'tag', NULL, 0), ('default', 'key', 'x', -1), ('default', 'key', 'x', 9000000000000000000),
			('default', 'all', NULL, 5), ('default', 'key', 'good', 0)`)
		a.Must("INSERT INTO corral_outbox (kind, name, created_at) VALUES ('key', 'undated', NULL)")
		var c cache
		relay, _ := a.relay(&c)
		await(t, "the state", outbox.State{Database: a.Addr + "/" + a.Name, Known: true, SetAside: 10, Applied: 2, Malformed: 10}, relay.State)
		c.expect(t, "good", "undated")
		if status := a.status(); len(status.SetAside) != 5 || len(status.Waiting) != 0 {
			t.Errorf("status is %+v", status)
		}
		a.Must("UPDATE corral_outbox SET kind = 'key', due_ms = 0 WHERE kind = 'keys'")
		a.AwaitOutbox(0)
		c.expect(t, "good", "undated", "x")
	})
}

func TestRowsThatFailStayAndStarveNoOthers(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		const stuck = 2100
		var healed atomic.Bool
		c := cache{before: func(_ context.Context, name string) error {
			if name == "away" && !healed.Load() {
				return errors.New("its shard is away")
			}
			return nil
		}}
		a.Must("INSERT INTO corral_outbox (kind, name) VALUES ('key', 'first')" + strings.Repeat(", ('key', 'away')", stuck) + ", ('key', 'last')")
		a.Must("UPDATE corral_outbox SET created_at = created_at - INTERVAL '2' SECOND")
		relay, _ := a.relay(&c)
		a.AwaitOutbox(stuck)
		a.add("tag", "later")
		a.AwaitOutbox(stuck)
		c.expect(t, "first", "last", "#later")
		if state := relay.State(); state.Failed < stuck || state.Oldest < 2*time.Second || state.Oldest > time.Hour {
			t.Errorf("the state is %+v", state)
		}
		healed.Store(true)
		a.AwaitOutbox(0)
		c.expect(t, "first", "last", "#later", "away")
	})
}

// held is a cache that stops at one name until it is released.
func held(name string) (c *cache, reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	return &cache{before: func(ctx context.Context, asked string) error {
		if asked != name {
			return nil
		}
		arrive()
		select {
		case <-released:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}, arrived, func() { close(released) }
}

func TestASlowRelayHoldsUpNeitherWritersNorOtherRelays(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.orders()
		a.add("key", "slow")
		slow, reached, release := held("slow")
		relay, _ := a.relay(slow)
		<-reached
		a.Must("INSERT INTO orders (id) VALUES (1)")
		var other cache
		a.relay(&other)
		a.AwaitOutbox(1)
		other.expect(t, "order:1")
		release()
		a.AwaitOutbox(0)
		if slow.expect(t, "slow"); relay.State().Failed > 0 {
			t.Error("the others had to wait until the slow batch timed out")
		}
	})
}

func TestAnOpenTransactionHoldsUpNothingAndIsRelayedWhenItCommits(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		// Enough rows on either side that the planner would rather scan.
		many := "INSERT INTO corral_outbox (kind, name) VALUES ('key', 'k')" + strings.Repeat(", ('key', 'k')", 600)
		a.Must(many)
		tx, err := a.Begin()
		must(t, err)
		defer tx.Rollback() //nolint:errcheck // It has no effect after the commit.
		_, err = tx.Exec("INSERT INTO corral_outbox (kind, name) VALUES ('key', 'early'), ('key', 'withdrawn')")
		must(t, err)
		a.Must(many)
		var c cache
		a.relay(&c)
		a.AwaitOutbox(0)
		a.add("key", "k")
		a.AwaitOutbox(0)
		c.expect(t, "k")
		_, err = tx.Exec("DELETE FROM corral_outbox WHERE id = 603")
		must(t, errors.Join(err, tx.Commit()))
		a.AwaitOutbox(0)
		c.expect(t, "k", "early")
	})
}

func TestASlowNamespaceHoldsUpNoKeysAndMissesNoLaterRow(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		c, reached, release := held("*")
		a.add("all", "")
		a.relay(c)
		<-reached
		a.add("all", "")
		a.add("key", "k")
		a.AwaitOutbox(2)
		c.expect(t, "k")
		release()
		a.AwaitOutbox(0)
		c.mu.Lock()
		defer c.mu.Unlock()
		if !slices.Equal(c.applied, []string{"k", "*", "*"}) {
			t.Errorf("applied %q; the second row needs a sweep that began after it", c.applied)
		}
	})
}

func TestAStoppedRelayLeavesItsRowsToTheNext(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		for kind, name := range map[string]string{"key": "k", "all": "*"} {
			c, reached, _ := held(name)
			a.add(kind, name)
			_, stop := a.relay(c)
			<-reached
			stop()
			a.expect(name)
		}
	})
}

func TestARelayKeepsToItsNamespaces(t *testing.T) {
	onEach(t, func(t *testing.T, a *app) {
		a.Must("INSERT INTO corral_outbox (namespace, kind, name) VALUES ('Shop', 'key', 'a'), ('blog', 'key', 'b'), ('shop', 'key', 'c'), (NULL, 'key', 'd')")
		var c cache
		_, stop := a.relay(&c, "shop", "default")
		a.AwaitOutbox(2)
		stop()
		c.expect(t, "shop/c", "d")
		if waiting := a.status().Waiting; len(waiting) != 2 || waiting[0].Rows != 1 {
			t.Errorf("status has %v", waiting)
		}
	})
}

func TestARelayNeedsOnlyThreeRightsToTheOutbox(t *testing.T) {
	onEach(t, func(_ *testing.T, a *app) {
		user := "relay_" + a.Name
		a.Must("CREATE USER " + user + a.either(" PASSWORD '", " IDENTIFIED BY '") + testbed.DatabasePassword + "'; GRANT SELECT, UPDATE, DELETE ON corral_outbox TO " + user)
		a.url = strings.Replace(a.url, testbed.DatabaseUser, user, 1)
		a.Must("INSERT INTO corral_outbox (kind, name) VALUES ('key', 'k'), ('bad', 'k'), ('all', NULL)")
		a.expect("k", "*")
	})
}
