package integration_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

const eventChannel = "corral:v1:events:0"

func TestSlotsMoveUnderLoadWithRightValuesAndPushesResume(t *testing.T) {
	s := deploy(t, testbed.Cluster(t), serverCount).site(t)
	const callers = 6
	caches, watcher := s.caches(callers), withL1(s.client(0), lasting)
	awaitSource(t, watcher, "watched", "before", corral.SourceL1)

	var rounds [callers]atomic.Int64
	stop := underLoad(t, callers, func(i int) {
		key, value := fmt.Sprint(i), fmt.Sprint(rounds[i].Load())
		if err := caches[i].Invalidate(t.Context(), key); err != nil {
			t.Error(err)
		}
		wantValue(t, caches[(i+1)%callers], key, returning(value, "t"), value)
		wantValue(t, caches[(i+2)%callers], key, returning("a second rebuild"), value)
		rounds[i].Add(1)
		time.Sleep(10 * time.Millisecond)
	})
	defer stop()
	progress := func() {
		for i := range rounds {
			for from := rounds[i].Load(); rounds[i].Load() < from+1; {
				time.Sleep(5 * time.Millisecond)
			}
		}
	}
	progress()
	for _, name := range append(s.valkeyKeys(), eventChannel) {
		migration := s.valkey.BeginMigration(name, nil)
		progress()
		migration.MoveKeys()
		progress()
		migration.Finish()
	}
	progress()
	stop()

	awaitSource(t, watcher, "watched", "before", corral.SourceL1)
	events := s.subscribe(0)
	need(t, s.client(1).InvalidateKeys(t.Context(), "watched"))
	events.until(func(e *corralv1.SubscribeResponse) bool { return slices.Contains(e.GetKeys(), "watched") })
	awaitSource(t, watcher, "watched", "after", corral.SourceL1)
}

func TestWorkResumesAndL1FollowsAfterAPrimaryIsKilled(t *testing.T) {
	for _, kind := range []*topology{onSentinel, onCluster} {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			s := deploy(t, kind.start(t, testbed.Replicas(1)), 2).site(t)
			writer, watchers := s.client(0), []*textCache{withL1(s.client(0), lasting), withL1(s.client(1), lasting)}
			for _, watcher := range watchers {
				awaitSource(t, watcher, "during", "old", corral.SourceL1)
				awaitSource(t, watcher, "after", "old", corral.SourceL1)
			}
			cache := corral.NewCache[string](s.connect(s.allAddrs(), corral.Options{Timeout: time.Second, LeaseTTL: 2 * time.Second}), corral.Policy{TTL: time.Second})
			stop := underLoad(t, 20, func(int) {
				key := fmt.Sprint(rand.N(10))
				wantValue(t, cache, key, returning(key), key)
				time.Sleep(50 * time.Millisecond)
			})
			defer stop()

			s.valkey.Primary(eventChannel).Kill()
			for _, key := range []string{"during", "after"} {
				testbed.Eventually(t, func() error { return writer.InvalidateKeys(t.Context(), key) })
				for _, watcher := range watchers {
					awaitSource(t, watcher, key, "new", corral.SourceL1)
				}
			}
			for i := range 10 {
				awaitSource(t, cache, fmt.Sprint(i), fmt.Sprint(i), corral.SourceHit)
			}
		})
	}
}

func TestAbsentValkeyGivesAQuickUnavailableAndTheClientFallsBack(t *testing.T) {
	for name, fault := range map[string]func(*testbed.Process){"stopped": (*testbed.Process).Kill, "frozen": (*testbed.Process).Freeze} {
		t.Run(name, func(t *testing.T) {
			s := deploy(t, testbed.Standalone(t), 1).site(t)
			client, stub := s.connect(s.addr(0), corral.Options{Timeout: time.Second}), dialStub(t, s.addr(0))
			cache := corral.NewCache[string](client, lasting)
			awaitSource(t, cache, "k", "cached", corral.SourceHit)
			fault(s.valkey.Nodes[0].Process)

			soon(t, "calls with no deadline", background(t, func() {
				_, err := stub.AcquireLease(context.Background(), &corralv1.AcquireLeaseRequest{Key: "k"})
				if status.Code(err) != codes.Unavailable {
					t.Errorf("AcquireLease gave %v, want UNAVAILABLE", err)
				}
				if got := wantValue(t, cache, "k", returning("loaded"), "loaded"); got.Source != corral.SourceFallback {
					t.Errorf("the value is from %s, want a fallback", got.Source)
				}
				if err := client.InvalidateKeys(context.Background(), "k"); !errors.Is(err, corral.ErrUnavailable) {
					t.Errorf("the invalidation gave %v, want ErrUnavailable", err)
				}
			}))
			s.valkey.Nodes[0].Restart()
			awaitSource(t, cache, "k", "again", corral.SourceHit)
		})
	}
}

func TestServerStartsUnreadyWhileValkeyIsDownAndRecovers(t *testing.T) {
	valkey := testbed.Standalone(t)
	valkey.Nodes[0].Kill()
	server := testbed.ServeUnready(t, "--valkey", valkey.URL())
	s := (&deployment{valkey: valkey, servers: []*testbed.Server{server}}).site(t)
	if _, err := s.stub(0).GetStale(t.Context(), &corralv1.GetStaleRequest{Key: "k"}); status.Code(err) != codes.Unavailable {
		t.Errorf("GetStale gave %v, want UNAVAILABLE", err)
	}
	valkey.Nodes[0].Restart()
	server.AwaitReady()
	awaitSource(t, withL1(s.client(0), lasting), "k", "v", corral.SourceL1)
}

func TestLeaseOfAHolderThatDiedInAnOutageIsFreedWhenValkeyIsBack(t *testing.T) {
	valkey := testbed.Standalone(t)
	link := testbed.NewProxy(t, valkey.Nodes[0].Addr())
	s := deploy(t, nil, 1, "--valkey", valkey.URLVia(link.Addr())).site(t)
	holder := s.startHolder(holding{Keys: []string{"k"}, LeaseTTL: longLease})
	link.Refuse()
	holder.Kill()
	testbed.Eventually(t, func() error {
		if !strings.Contains(s.servers[0].Logs(), "left to run out") {
			return errors.New("the server has not missed the holder")
		}
		return nil
	})
	link.Heal()
	s.servers[0].AwaitReady()
	var origin meter
	soon(t, "the waiters", s.startWaiters(3, &origin))
	origin.want(t, 1)
}
