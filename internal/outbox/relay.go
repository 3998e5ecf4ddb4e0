package outbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// pollTime and watchTime together keep an idle relay under 20 queries a second.
	pollTime  = 57 * time.Millisecond
	watchTime = 2 * time.Second
	// gatherTime is the pause after a batch that was not full, so that rows share transactions.
	gatherTime = 15 * time.Millisecond
	// retryTime is the shortest wait of a row that failed.
	retryTime = 100 * time.Millisecond
	// errorTime is the pause after an error of the database.
	errorTime = 500 * time.Millisecond
	// startTime is how long a batch goes on starting calls. The store bounds each, so it ends within AbandonTime.
	startTime = 2 * time.Second
	// stopTime is how long a batch may go on once the relay is told to stop.
	stopTime = time.Second
	// maxCalls bounds a batch's calls that run at once.
	maxCalls = 32
)

// Cache is what a relay invalidates.
type Cache interface {
	// Ready reports whether the store answers. While it does not, rows are left to other servers.
	Ready(ctx context.Context) bool
	// Invalidate takes keys, or tags, or a whole namespace. It returns an error or nil for
	// each key, or else one for the request.
	Invalidate(ctx context.Context, request *corralv1.InvalidateRequest) []error
}

// Relay applies an outbox's rows to a cache, and only then deletes them. Any number may share an outbox.
type Relay struct {
	queue  queue
	health health
	cache  Cache
	sweeps sweeps
}

// NewRelay takes over a database. With namespaces, it leaves the rows of all others alone.
func NewRelay(d *Database, namespaces []string, logger *slog.Logger) *Relay {
	return &Relay{queue: newQueue(d, namespaces), health: health{logger: logger.With("outbox", d.label)}}
}

// Run relays until ctx ends, and closes the database. It outlasts any failure of the database or the cache.
func (r *Relay) Run(ctx context.Context, cache Cache) {
	r.cache = cache
	defer r.queue.Close()
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { r.watch(ctx) })
	defer r.sweeps.running.Wait()

	for busy := false; ctx.Err() == nil; {
		if !cache.Ready(ctx) {
			sleep(ctx, pollTime)
			continue
		}
		began := time.Now()
		finished, err := r.step(ctx, busy)
		if ctx.Err() == nil {
			r.health.stepped(err)
		}
		switch busy = finished > 0; {
		case err != nil:
			sleep(ctx, errorTime)
		case !busy:
			sleep(ctx, pollTime-time.Since(began))
		case finished < batchSize/4:
			sleep(ctx, gatherTime)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// lingering returns a context for one exchange with the database. It outlasts running by stopTime.
func lingering(running context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(running), AbandonTime)
	stop := context.AfterFunc(running, func() { time.AfterFunc(stopTime, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}

// step relays one batch, and returns how many rows it is done with.
func (r *Relay) step(running context.Context, busy bool) (finished int, err error) {
	ctx, cancel := lingering(running)
	defer cancel()
	if !busy {
		began := time.Now()
		if due, err := r.queue.hasDue(ctx); !due {
			// A look steps over the rows of every open transaction. During a large write,
			// looks without a pause would cost the database a core for each server.
			if took := time.Since(began); took > pollTime && err == nil {
				sleep(running, min(3*took, watchTime))
			}
			return 0, err
		}
	}
	var b batch
	err = r.queue.transact(ctx, func(tx querier) error {
		rows, err := r.queue.take(ctx, tx)
		if err != nil {
			return err
		}
		r.apply(ctx, &b, rows)
		return b.save(ctx, tx, r.queue)
	})
	// A sweep deletes its rows, so it starts when this transaction has let go of them.
	for what, rows := range b.sweeps {
		r.sweeps.running.Go(func() { r.sweep(running, what, rows) })
	}
	if err != nil {
		return 0, err
	}
	r.health.saved(&b)
	return len(b.applied) + b.malformedCount(), nil
}
