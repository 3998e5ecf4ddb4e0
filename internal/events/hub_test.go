package events_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/internal/stored"
)

type message = corralv1.SubscribeResponse

// wire is an event channel that a test can stall, drop from and resubscribe.
// A nil payload stands for a new subscription.
type wire struct {
	*testing.T
	*events.Hub
	payloads chan []byte
	dropping atomic.Bool
	// delay is how long the next payload takes.
	delay   atomic.Int64
	woken   []string
	resyncs atomic.Int64
}

type channel struct{ *wire }

func (c channel) Publish(_ context.Context, payload []byte) error {
	if !c.dropping.Load() {
		c.payloads <- payload
	}
	return nil
}

func (c channel) Listen(ctx context.Context, subscribed func(), deliver func([]byte)) {
	for subscribed(); ; {
		select {
		case <-ctx.Done():
			return
		case payload := <-c.payloads:
			if time.Sleep(time.Duration(c.delay.Swap(0))); payload == nil {
				subscribed()
			} else {
				deliver(payload)
			}
		}
	}
}

func (w *wire) Notify(event *stored.Event) { w.woken = slices.Concat(event.WokenKeys, event.Pools) }
func (w *wire) Resync()                    { w.resyncs.Add(1) }

func withHub(t *testing.T, run func(w *wire)) {
	synctest.Test(t, func(t *testing.T) {
		w := &wire{T: t, payloads: make(chan []byte, 1000)}
		w.Hub = events.NewHub(channel{w}, slog.New(slog.DiscardHandler))
		stopped := make(chan struct{})
		go func() {
			w.Hub.Run(t.Context(), w)
			close(stopped)
		}()
		t.Cleanup(func() { <-stopped })
		time.Sleep(100 * time.Millisecond)
		run(w)
	})
}

// subscribe returns a subscription whose first heartbeat has come.
func (w *wire) subscribe(namespace string, prefixes ...string) *events.Subscription {
	s := w.Subscribe(namespace, prefixes)
	w.expect(s, &message{Heartbeat: true})
	return s
}

func (w *wire) publish(event *stored.Event) {
	if err := w.Publish(w.Context(), event); err != nil {
		w.Fatal(err)
	}
}

func (w *wire) expect(s *events.Subscription, want *message) {
	w.Helper()
	if synctest.Wait(); !proto.Equal(s.Take(), want) {
		w.Fatalf("did not get %v", want)
	}
}

func TestEventsAreFilteredAndBatched(t *testing.T) {
	withHub(t, func(w *wire) {
		s := w.subscribe("shop", "b:", "a:long", "a:", "d")
		w.publish(&stored.Event{Namespace: "shop", Keys: []string{"a", "a:z", "b:", "c"}, WokenKeys: []string{"a:woken"}})
		w.publish(&stored.Event{Namespace: "other", Keys: []string{"a:other"}, Tags: []string{"other"}, All: true})
		w.publish(&stored.Event{Namespace: "shop", Keys: []string{"dd"}, Tags: []string{"t"}})
		w.expect(s, &message{Keys: []string{"a:z", "b:", "dd"}, Tags: []string{"t"}})
		s.Close()
		w.publish(&stored.Event{Namespace: "shop", All: true})
		w.expect(s, nil)
	})
}

func TestASubscriberThatStopsReadingGetsOneReset(t *testing.T) {
	withHub(t, func(w *wire) {
		stuck := w.subscribe("shop")
		for i := range 900 {
			w.publish(&stored.Event{Namespace: "shop", Keys: []string{fmt.Sprint(i, strings.Repeat("k", 1000))}})
		}
		w.expect(stuck, &message{Reset_: true})
	})
}

func TestWhateverMayHaveLostEventsResetsSubscribersAndWakesWaiters(t *testing.T) {
	for name, payload := range map[string][]byte{"resubscription": nil, "unreadable event": {0xff}} {
		t.Run(name, func(t *testing.T) {
			withHub(t, func(w *wire) {
				s, before := w.subscribe("shop"), w.resyncs.Load()
				w.payloads <- payload
				w.expect(s, &message{Reset_: true})
				if w.resyncs.Load() == before {
					w.Error("waiters were not woken")
				}
			})
		})
	}
}

func TestLostProbesStopHeartbeatsAndEndInAReset(t *testing.T) {
	withHub(t, func(w *wire) {
		s := w.subscribe("shop")
		w.dropping.Store(true)
		time.Sleep(time.Second)
		w.expect(s, nil)
		w.dropping.Store(false)
		time.Sleep(150 * time.Millisecond)
		w.expect(s, &message{Reset_: true, Heartbeat: true, StreamAgeMs: 1150})
	})
}

func TestADelayedHeartbeatIsDatedByItsProbe(t *testing.T) {
	withHub(t, func(w *wire) {
		s := w.subscribe("shop")
		w.delay.Store(int64(200 * time.Millisecond))
		time.Sleep(350 * time.Millisecond)
		w.expect(s, &message{Heartbeat: true, StreamAgeMs: 150})
	})
}

// Events as format 1 wrote them. Every later release must read them.
var format1 = map[string]string{
	"write": "0a0473686f7012016b1a017722017432026462",
	"all":   "0a0473686f702801",
	"probe": "3a0d09010000000000000010011801",
}

func golden(name string) []byte {
	payload, _ := hex.DecodeString(format1[name])
	return payload
}

func TestEventsOfFormat1KeepTheirMeaning(t *testing.T) {
	withHub(t, func(w *wire) {
		s := w.subscribe("shop")
		w.payloads <- golden("probe")
		w.payloads <- golden("write")
		w.expect(s, &message{Keys: []string{"k"}, Tags: []string{"t"}})
		if !slices.Equal(w.woken, []string{"w", "db"}) {
			w.Errorf("woke %v", w.woken)
		}
		w.payloads <- golden("all")
		w.expect(s, &message{Reset_: true})
	})
}

// No payload counts as this server's probe, or stops later events.
func FuzzEvent(f *testing.F) {
	for name := range format1 {
		f.Add(golden(name))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		withHub(t, func(w *wire) {
			s := w.subscribe("shop")
			w.payloads <- payload
			if synctest.Wait(); s.Take().GetHeartbeat() {
				w.Error("got a heartbeat")
			}
			w.publish(&stored.Event{Namespace: "shop", Keys: []string{"k"}})
			w.expect(s, &message{Keys: []string{"k"}})
		})
	})
}
