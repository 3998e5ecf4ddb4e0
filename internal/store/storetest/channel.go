package storetest

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/store"
)

// Subscribed stands among a Listener's payloads wherever a subscription began.
const Subscribed = "(subscribed)"

// Listener queues what Listen reports.
type Listener struct {
	// Stop ends Listen and waits for it to return.
	Stop func()

	t     *testing.T
	heard chan string
}

// Listen listens until the test ends.
func Listen(t *testing.T, c store.Channel) *Listener {
	ctx, cancel := context.WithCancel(t.Context())
	var listening sync.WaitGroup
	l := &Listener{t: t, heard: make(chan string, 10_000), Stop: func() { cancel(); listening.Wait() }}
	listening.Go(func() {
		c.Listen(ctx, func() { l.heard <- Subscribed }, func(payload []byte) { l.heard <- string(payload) })
	})
	t.Cleanup(l.Stop)
	return l
}

// Expect fails the test unless want is what comes next.
func (l *Listener) Expect(want string) {
	l.t.Helper()
	if got := l.Next(patience); got != want {
		l.t.Fatalf("heard %.40q, want %.40q", got, want)
	}
}

// Next is the next payload, or "(nothing)" after that wait.
func (l *Listener) Next(wait time.Duration) string {
	select {
	case got := <-l.heard:
		return got
	case <-time.After(wait):
		return "(nothing)"
	}
}

var channel = []behaviour{
	{"EveryListenerHearsEveryPayloadInOrder", func(c *check) {
		listeners := []*Listener{Listen(c.T, c.store), Listen(c.T, c.store)}
		for _, l := range listeners {
			l.Expect(Subscribed)
		}
		payloads := append(numbered(200), "", "\x00\xff\r\n", strings.Repeat("x", 1<<20))
		for _, payload := range payloads {
			c.ok(c.store.Publish(c.ctx, []byte(payload)))
		}
		for _, l := range listeners {
			for _, payload := range payloads {
				l.Expect(payload)
			}
		}
	}},
	{"ListenerHearsNothingFromBeforeOrAfter", func(c *check) {
		c.ok(c.store.Publish(c.ctx, []byte("before")))
		l := Listen(c.T, c.store)
		l.Expect(Subscribed)
		c.ok(c.store.Publish(c.ctx, []byte("during")))
		l.Expect("during")
		l.Stop()
		c.ok(c.store.Publish(c.ctx, []byte("after")))
		equal(c, "heard", l.Next(brief), "(nothing)")
	}},
}
