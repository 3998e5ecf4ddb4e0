package valkey

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"
)

// clock runs on the monotonic clock, so a step of this host's time does not move it.
type clock struct {
	start time.Time
	// origin is Valkey's time at start, in Unix nanoseconds.
	origin atomic.Int64
}

func newClock() *clock {
	c := &clock{start: time.Now()}
	c.origin.Store(c.start.UnixNano())
	return c
}

func (c *clock) now() time.Time {
	return time.Unix(0, c.origin.Load()).Add(time.Since(c.start))
}

// correct asks the time of the primary that owns key, so that all servers
// follow one clock.
func (c *clock) correct(ctx context.Context, client valkeygo.Client, key string) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	sent := time.Since(c.start)
	parts, err := client.Do(ctx, client.B().Time().Build().SetSlot(key)).AsIntSlice()
	if err != nil {
		return err
	}
	if len(parts) != 2 {
		return fmt.Errorf("TIME answered %d numbers", len(parts))
	}
	c.observe(time.Unix(parts[0], parts[1]*1000), sent, time.Since(c.start))
	return nil
}

// observe moves the clock as little as it takes to have shown told at some
// point between sent and received. A slow answer therefore moves nothing.
func (c *clock) observe(told time.Time, sent, received time.Duration) {
	earliest, latest := told.Add(-received).UnixNano(), told.Add(-sent).UnixNano()
	c.origin.Store(min(max(c.origin.Load(), earliest), latest))
}
