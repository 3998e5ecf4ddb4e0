package integration_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

// eventStream is a Subscribe call that does not reconnect.
type eventStream struct {
	t      *testing.T
	stream corralv1.CacheService_SubscribeClient
	sent   time.Time
	// began is no earlier than the start of the stream's age.
	began time.Time
}

// subscribe returns after the first heartbeat.
func (s *site) subscribe(i int, options ...grpc.DialOption) *eventStream {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	s.t.Cleanup(cancel)
	e := &eventStream{t: s.t, sent: time.Now()}
	var err error
	e.stream, err = dialStub(s.t, s.addr(i), options...).Subscribe(ctx, &corralv1.SubscribeRequest{Namespace: s.namespace})
	need(s.t, err)
	if first := e.next(); !first.GetReset_() {
		s.t.Fatalf("the stream starts with %v, want a reset", first)
	}
	e.began = time.Now()
	e.until((*corralv1.SubscribeResponse).GetHeartbeat)
	return e
}

func (e *eventStream) next() *corralv1.SubscribeResponse {
	e.t.Helper()
	event, err := e.stream.Recv()
	need(e.t, err)
	return event
}

func (e *eventStream) until(wanted func(*corralv1.SubscribeResponse) bool) {
	e.t.Helper()
	for found := false; !found; {
		found = wanted(e.next())
	}
}

func TestCutSubscriptionToValkeyGivesAReset(t *testing.T) {
	for _, kind := range []*topology{onStandalone, onCluster} {
		t.Run(kind.name, func(t *testing.T) {
			s := deploy(t, kind.start(t), 2).site(t)
			events := s.subscribe(0)
			for _, node := range s.valkey.Nodes {
				node.Do("CLIENT", "KILL", "TYPE", "pubsub")
			}
			events.until((*corralv1.SubscribeResponse).GetReset_)
			events.until((*corralv1.SubscribeResponse).GetHeartbeat)
			need(t, s.client(1).InvalidateKeys(t.Context(), "k"))
			events.until(func(e *corralv1.SubscribeResponse) bool { return slices.Contains(e.GetKeys(), "k") })
		})
	}
}

func TestFrozenValkeyStopsTheHeartbeats(t *testing.T) {
	s := deploy(t, testbed.Standalone(t), 1).site(t)
	events := s.subscribe(0)
	s.valkey.Nodes[0].Freeze()
	// A signal takes a moment.
	frozen := time.Now().Add(100 * time.Millisecond)
	thaw := frozen.Add(3 * time.Second)
	defer time.AfterFunc(time.Until(thaw), s.valkey.Nodes[0].Thaw).Stop()

	events.until(func(e *corralv1.SubscribeResponse) bool {
		probed := events.sent.Add(time.Duration(e.GetStreamAgeMs()) * time.Millisecond)
		if !e.GetHeartbeat() || probed.Before(frozen) {
			return false
		}
		if early := time.Until(thaw); early > 0 {
			t.Errorf("a heartbeat came %v before Valkey thawed", early)
		}
		return true
	})
}

func TestIdleSubscriptionThatPingsIsNeitherEndedNorReset(t *testing.T) {
	t.Parallel()
	s := onEmbedded.deployment(t).site(t)
	events := s.subscribe(0, grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, PermitWithoutStream: true}))
	events.until(func(e *corralv1.SubscribeResponse) bool {
		if e.GetReset_() {
			t.Error("the stream was reset")
		}
		return time.Since(events.began) > 12*time.Second
	})
}
