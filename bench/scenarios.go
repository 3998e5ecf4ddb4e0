package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"
)

// scenario is something that happens to a cache.
type scenario struct {
	id, title string
	run       func(*trial)
}

// The scenarios' ids.
const (
	cold        = "cold"
	expiry      = "expiry"
	invalidated = "invalidated"
	killed      = "killed"
	failing     = "failing"
	flush       = "flush"
	steady      = "steady"
)

var scenarios = []scenario{
	{cold, "A cold hot key", func(t *trial) { t.stampede(time.Now().Add(t.lead)) }},
	{expiry, "Expiry under load", func(t *trial) {
		t.warm(0, t.query)
		t.load(t.ttl + 4*t.query)
	}},
	{invalidated, "A key invalidated 100 times a second", invalidateUnderLoad},
	{killed, "A killed holder", killHolder},
	{failing, "A failing origin", failUnderLoad},
	{flush, "After a flush", readAfterFlush},
	{steady, "Steady hits", func(t *trial) {
		t.warm(0, t.query)
		t.load(t.length / 2)
	}},
}

func scenarioIDs() (ids []string) {
	for _, s := range scenarios {
		ids = append(ids, s.id)
	}
	return ids
}

// during runs the load beside something else that lasts as long.
func (t *trial) during(beside func() error) {
	var group errgroup.Group
	group.Go(beside)
	t.load(t.length)
	t.must(group.Wait())
}

func invalidateUnderLoad(t *trial) {
	t.warm(0, t.query)
	t.during(func() error {
		for due := time.Duration(0); due < t.length; due += 10 * time.Millisecond {
			time.Sleep(time.Until(t.start.Add(due)))
			revision, err := t.database.Write(context.Background())
			if err = errors.Join(err, t.fleet.invalidate(t.key(0))); err != nil {
				return err
			}
			t.acknowledged.Store(revision)
		}
		return nil
	})
}

func killHolder(t *trial) {
	kill := t.fleet.hold(t.key(0))
	at, dead := time.Now().Add(t.lead), make(chan time.Time)
	time.AfterFunc(t.lead+t.query, func() {
		now := time.Now()
		kill()
		dead <- now
	})
	t.stampede(at)
	t.killed = <-dead
}

// failUnderLoad starts with nothing cached, so that no peer has an old value to serve.
func failUnderLoad(t *trial) {
	t.must(t.database.SetFailing(context.Background(), true))
	t.during(func() error {
		time.Sleep(t.length)
		return t.database.SetFailing(context.Background(), false)
	})
}

// readAfterFlush reads every key once, and as many again that favour a few, in a
// fixed random order and as fast as the callers can.
func readAfterFlush(t *trial) {
	random := rand.New(rand.NewPCG(1, 2))
	products, popular := random.Perm(t.flushKeys), rand.NewZipf(random, 1.1, 1, uint64(t.flushKeys-1))
	queue := make(chan int, 2*len(products))
	for _, product := range products {
		queue <- product
		queue <- int(popular.Uint64())
	}
	close(queue)
	t.everyCaller(func(caller int) {
		for product := range queue {
			t.read(t.request(caller, product, t.query/20))
		}
	})
}
