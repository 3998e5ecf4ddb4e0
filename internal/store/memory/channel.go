package memory

import (
	"context"
	"slices"
	"sync"
)

// listenerQueue is how far a listener may lag before publishers wait for it.
const listenerQueue = 1024

type listener struct {
	payloads chan []byte
	gone     chan struct{}
}

// channel loses nothing, so a listener subscribes only once.
type channel struct {
	listenersMu sync.Mutex
	// listeners is replaced, never changed, so publishers use it without the lock.
	listeners []listener
}

// Publish implements store.Channel.
func (c *channel) Publish(ctx context.Context, payload []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.listenersMu.Lock()
	listeners := c.listeners
	c.listenersMu.Unlock()
	for _, l := range listeners {
		select {
		case l.payloads <- payload:
		case <-l.gone:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// Listen implements store.Channel.
func (c *channel) Listen(ctx context.Context, subscribed func(), deliver func(payload []byte)) {
	self := listener{payloads: make(chan []byte, listenerQueue), gone: make(chan struct{})}
	c.listenersMu.Lock()
	c.listeners = append(slices.Clip(c.listeners), self)
	c.listenersMu.Unlock()
	defer func() {
		close(self.gone)
		c.listenersMu.Lock()
		defer c.listenersMu.Unlock()
		c.listeners = slices.DeleteFunc(slices.Clone(c.listeners), func(l listener) bool { return l == self })
	}()

	subscribed()
	for {
		select {
		case payload := <-self.payloads:
			deliver(payload)
		case <-ctx.Done():
			return
		}
	}
}
