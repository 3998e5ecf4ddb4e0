package leases_test

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/leases"
)

const (
	simServers = 3
	simLength  = 3500 * time.Millisecond
	// longestDelay bounds each way of a store call, and an event's delivery.
	longestDelay = 3 * time.Millisecond
)

// faults is what a simulated store does wrong, beyond delaying and interleaving.
type faults struct {
	// lossy drops requests and replies, and breaks each server's subscription once.
	lossy bool
	// evicts loses records and ledgers, and trims ledgers early.
	evicts bool
	// skew is the most that a server's clock is ahead or behind.
	skew time.Duration
}

// world is three servers on one faulty store, inside a synctest bubble.
type world struct {
	faults
	seed    uint64
	start   time.Time
	memory  *memory.Store
	servers []*leases.Coordinator
	hubs    []*events.Hub
	// inboxes has the events on their way to each server, and deaf the time in which it loses them.
	inboxes [simServers]chan payload
	deaf    [simServers]span
	// ledgers counts lost ledgers; each loss moves them to a new name.
	ledgers atomic.Int64
	history
}

type actorKey struct{}

func newWorld(seed uint64, f faults) *world {
	w := &world{faults: f, seed: seed, start: time.Now()}
	options := memory.Options{}
	if f.evicts {
		options.LedgerSize = 2
	}
	w.memory = memory.New(options)
	for i := range simServers {
		w.inboxes[i] = make(chan payload, 1<<12)
		if draw := w.draw("deaf", i); f.lossy {
			// One in three outlasts the trust in the last heartbeat.
			w.deaf[i].start = time.Duration(draw % uint64(simLength/4))
			w.deaf[i].end = w.deaf[i].start + time.Duration([]int{50, 400, 2600}[draw>>40%3])*time.Millisecond
		}
		view := &simStore{Store: w.memory, world: w, server: i, skew: f.skew * time.Duration(i-1)}
		hub := events.NewHub(view, slog.New(slog.DiscardHandler))
		c := leases.New(leases.Options{Store: view, Events: hub})
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, uint64(i)))
		c.Simulate(func() uint64 {
			mu.Lock()
			defer mu.Unlock()
			return random.Uint64()
		}, func(ctx context.Context) {
			// A call and the chore that it starts yield at one instant, from different files.
			_, file, _, _ := runtime.Caller(1)
			time.Sleep(time.Duration(1 + w.draw(i, ctx.Value(actorKey{}), path.Base(file))%uint64(50*time.Microsecond)))
		})
		w.servers, w.hubs = append(w.servers, c), append(w.hubs, hub)
	}
	return w
}

func (w *world) now() time.Duration { return time.Since(w.start) }

// draw depends on the seed, the time and who asks, and not on the order of asking.
func (w *world) draw(who ...any) uint64 {
	sum := sha256.Sum256(fmt.Append(nil, w.seed, int64(w.now()), who))
	return binary.BigEndian.Uint64(sum[:])
}

func (w *world) evict(key string) {
	ctx := context.Background()
	loaded := w.memory.Load(ctx, namespaceOf(key), []string{key}, store.MetaOnly)[0]
	w.memory.Swap(ctx, namespaceOf(key), []store.Swap{{Key: key, Revision: loaded.Revision}})
}

// simStore is one server's view of the store.
type simStore struct {
	store.Store
	*world
	server int
	skew   time.Duration
}

var errLost = fmt.Errorf("lost in the simulation: %w", store.ErrUnavailable)

// travel runs apply between two delays, and may lose the way there or back.
func (s *simStore) travel(ctx context.Context, what any, apply func()) error {
	for leg := range 2 {
		draw := s.draw(s.server, ctx.Value(actorKey{}), what, leg)
		time.Sleep(time.Duration(1 + draw%uint64(longestDelay)))
		if s.lossy && draw>>32%60 == 0 {
			return errLost
		}
		if leg == 0 {
			apply()
		}
	}
	return nil
}

func (s *simStore) Now() time.Time { return time.Now().Add(s.skew) }

func (s *simStore) Load(ctx context.Context, namespace string, keys []string, detail store.Detail) []store.Record {
	records := make([]store.Record, len(keys))
	if err := s.travel(ctx, keys, func() { records = s.Store.Load(ctx, namespace, keys, detail) }); err != nil {
		for i := range records {
			records[i] = store.Record{Err: err}
		}
	}
	return records
}

func (s *simStore) Swap(ctx context.Context, namespace string, swaps []store.Swap) []store.Swapped {
	results := make([]store.Swapped, len(swaps))
	var all sync.WaitGroup
	for i, swap := range swaps {
		all.Go(func() {
			if err := s.travel(ctx, swap.Key, func() { results[i] = s.Store.Swap(ctx, namespace, swaps[i:i+1])[0] }); err != nil {
				results[i] = store.Swapped{Err: err}
			}
		})
	}
	all.Wait()
	return results
}

// Scan shows one key at a time, so that other calls fall between its steps.
func (s *simStore) Scan(ctx context.Context, namespace string, visit func([]string) error) error {
	for _, key := range simRecords {
		if loaded := s.Load(ctx, namespace, []string{key}, store.MetaOnly)[0]; loaded.Err != nil {
			return loaded.Err
		} else if loaded.Revision == 0 {
			continue
		}
		if err := visit([]string{key}); err != nil {
			return err
		}
	}
	return nil
}

func (s *simStore) ledgerName(namespace string) string {
	return fmt.Sprint(namespace, s.ledgers.Load())
}

func (s *simStore) ReadLedger(ctx context.Context, namespace string, tags []string) (ledger store.Ledger, err error) {
	err = s.travel(ctx, tags, func() { ledger, _ = s.Store.ReadLedger(ctx, s.ledgerName(namespace), tags) })
	return ledger, err
}

func (s *simStore) OpenLedger(ctx context.Context, namespace string, tags []string, keep time.Duration) (ledger store.Ledger, err error) {
	err = s.travel(ctx, tags, func() { ledger, _ = s.Store.OpenLedger(ctx, s.ledgerName(namespace), tags, keep) })
	return ledger, err
}

func (s *simStore) InvalidateTags(ctx context.Context, namespace string, invalidation store.TagInvalidation) error {
	return s.travel(ctx, "tags", func() { _ = s.Store.InvalidateTags(ctx, s.ledgerName(namespace), invalidation) })
}

func (s *simStore) TakeSlot(ctx context.Context, namespace string, slot store.Slot, shares, limit int) (taken bool, used int, err error) {
	err = s.travel(ctx, "take", func() { taken, used, _ = s.Store.TakeSlot(ctx, namespace, slot, shares, limit) })
	return taken, used, err
}

func (s *simStore) RenewSlot(ctx context.Context, namespace string, slot store.Slot) error {
	return s.travel(ctx, "renew", func() { _ = s.Store.RenewSlot(ctx, namespace, slot) })
}

func (s *simStore) FreeSlot(ctx context.Context, namespace string, slot store.Slot, shares int) (freed bool, err error) {
	err = s.travel(ctx, "free", func() { freed, _ = s.Store.FreeSlot(ctx, namespace, slot, shares) })
	return freed, err
}
