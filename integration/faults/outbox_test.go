//go:build slow

package faults_test

import (
	"database/sql"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// TestTheCacheFollowsItsRowsWhateverDies checks P9.
func TestTheCacheFollowsItsRowsWhateverDies(t *testing.T) {
	for _, engine := range []testbed.Engine{testbed.Postgres, testbed.MySQL} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			r := newOutboxRig(t, engine)
			for _, f := range []struct {
				name   string
				inject func(*outboxEpisode)
			}{
				{"No relay runs", (*outboxEpisode).stopRelays},
				{"Writers killed after their commit", (*outboxEpisode).killWriters},
				{"Commits out of order", (*outboxEpisode).commitOutOfOrder},
				{"Relays killed in mid-batch", (*outboxEpisode).killRelays},
				{"A relay frozen in mid-batch", (*outboxEpisode).freezeRelay},
				{"Every server killed", (*outboxEpisode).killServers},
				{"Valkey frozen", (*outboxEpisode).freezeValkey},
				{"Valkey killed", (*outboxEpisode).killValkey},
				{"The database killed", (*outboxEpisode).killDatabase},
			} {
				t.Run(f.name, func(t *testing.T) {
					e := r.begin(t)
					f.inject(e)
					e.check()
				})
			}
		})
	}
}

func (e *outboxEpisode) check() {
	e.t.Helper()
	e.stopWriters()
	stopped := time.Now()
	e.awaitEmptyOutbox()
	e.t.Logf("%d writes, the slowest in %v, and %d failed; %d reads; the outbox was empty %v later", e.committed.Load(),
		time.Duration(e.slowestWrite.Load()).Round(time.Millisecond), e.failedWrites.Load(), e.reads.Load(), time.Since(stopped).Round(time.Millisecond))
	if keys := e.outdated(); len(keys) > 0 {
		e.t.Errorf("the outbox is empty, but %d cached values differ from their rows, such as %s", len(keys), keys[0])
	}
}

// stopRelays also shows that the check notices a missing invalidation, of each kind.
func (e *outboxEpisode) stopRelays() {
	for _, relay := range e.relays {
		relay.Kill()
	}
	e.awaitWrites(60)
	keys := e.outdated()
	for kind := range 4 {
		if !slices.ContainsFunc(keys, func(key string) bool { return slices.Index(e.keys, key)%4 == kind }) {
			e.t.Errorf("with no relay, only these values differ from their rows: %v", keys)
		}
	}
	for _, relay := range e.relays {
		relay.Restart()
	}
}

func (e *outboxEpisode) killWriters() {
	for killed := 0; killed < 4; {
		id := e.take()
		if tableOf(id) != "plain" {
			continue
		}
		setting := fmt.Sprintf("%s=%s %s %s %s %d", writerVariable, e.db.Engine, e.db.Addr, e.db.Name, e.reader.Addr(), id)
		testbed.Start(e.t, testbed.Command{Path: os.Args[0], Env: []string{setting}, Ready: "committed"}).Kill()
		killed++
	}
}

// commitOutOfOrder keeps rows uncommitted until later ones have been relayed.
func (e *outboxEpisode) commitOutOfOrder() {
	open := make([]*sql.Tx, 8)
	for i := range open {
		var err error
		open[i], err = e.change(e.t.Context(), e.take())
		need(e.t, err)
	}
	e.awaitWrites(20)
	e.stopWriters()
	for _, tx := range slices.Backward(open) {
		e.awaitEmptyOutbox()
		need(e.t, tx.Commit())
	}
}

// catchInMidBatch returns while the only relay that runs holds rows, and waits for a slow Valkey.
func (e *outboxEpisode) catchInMidBatch(relay int) {
	e.relays[1-relay].Kill()
	e.links[relay].Delay(testbed.Requests, 200*time.Millisecond)
	e.awaitWrites(20)
	e.await("a batch", e.inMidBatch)
}

func (e *outboxEpisode) killRelays() {
	for relay := range e.relays {
		e.catchInMidBatch(relay)
		e.relays[relay].Kill()
		// What the relay had sent is lost with it.
		e.links[relay].Cut()
		e.links[relay].Heal()
		e.relays[1-relay].Restart()
	}
	e.relays[1].Restart()
}

func (e *outboxEpisode) freezeRelay() {
	frozen := e.relays[0]
	e.catchInMidBatch(0)
	e.await("the relay to freeze with rows", func() bool {
		frozen.Freeze()
		// A commit that it had already sent takes effect.
		time.Sleep(100 * time.Millisecond)
		if e.inMidBatch() {
			return true
		}
		frozen.Thaw()
		time.Sleep(50 * time.Millisecond)
		return false
	})
	e.links[0].Cut()
	e.links[0].Heal()
	e.relays[1].Restart()
	e.awaitWrites(300)
	// The database takes its rows from the frozen relay, and the other applies them.
	e.check()
	if slowest := time.Duration(e.slowestWrite.Load()); slowest > 2500*time.Millisecond || e.failedWrites.Load() > 0 {
		e.t.Errorf("a write took %v, and %d failed", slowest, e.failedWrites.Load())
	}
	frozen.Thaw()
	frozen.AwaitReady()
}

func (e *outboxEpisode) killServers() {
	servers := append(e.relays[:], e.reader)
	for _, server := range servers {
		server.Kill()
	}
	e.awaitWrites(60)
	for _, server := range servers {
		server.Restart()
	}
}

// freezeValkey is the outage that keeps the old values. What was sent meanwhile is lost.
func (e *outboxEpisode) freezeValkey() {
	e.valkey.Freeze()
	for _, link := range e.links {
		link.Swallow(testbed.Requests)
	}
	time.Sleep(*faultTime)
	for _, link := range e.links {
		link.Cut()
		link.Heal()
	}
	e.valkey.Thaw()
}

func (e *outboxEpisode) killValkey() {
	e.valkey.Kill()
	e.awaitWrites(60)
	e.valkey.Restart()
	// Its new values are what the check compares.
	testbed.Eventually(e.t, func() error {
		result, _ := e.cache.FetchResult(e.t.Context(), e.keys[0], e.loader(e.first))
		return fellBack(result.Source)
	})
	e.awaitWrites(60)
}

func (e *outboxEpisode) killDatabase() {
	e.catchInMidBatch(0)
	e.sql.Kill()
	e.links[0].Cut()
	e.links[0].Heal()
	e.relays[1].Restart()
	e.sql.Restart()
	e.awaitWrites(60)
}
