package integration_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestRollingRestartUnderLoadGivesNoErrorAndNoSecondRebuild(t *testing.T) {
	s := deploy(t, onCluster.deployment(t).valkey, serverCount).site(t)
	const callers, group = 12, 4
	caches := make([]*textCache, group)
	for i := range caches {
		caches[i] = corral.NewCache[string](s.connect(s.allAddrs(), corral.Options{MaxHold: 10 * time.Minute}), lasting)
	}

	// One rebuild spans every restart, with waiters.
	load := newPausedLoad()
	spanning := background(t, func() { wantValue(t, caches[0], "long", load.before(returning("v")), "v") })
	soon(t, "the loader", load.started)
	waiting := background(t, func() {
		together(group, func(i int) { wantValue(t, caches[i], "long", returning("a second rebuild"), "v") })
	})

	// Each group of callers works through its own series of cold keys.
	var origin meter
	var next [callers]int
	stop := underLoad(t, callers, func(i int) {
		key := fmt.Sprint(i/group, ":", next[i])
		if got := wantValue(t, caches[i%group], key, origin.loader(key, 30*time.Millisecond), key); got.Source == corral.SourceFallback {
			t.Errorf("%s fell back", key)
		}
		if err := caches[i%group].Invalidate(t.Context(), "other"); err != nil {
			t.Error(err)
		}
		next[i]++
	})
	defer stop()
	for _, server := range s.servers {
		time.Sleep(gathering)
		began := time.Now()
		if code, took := server.Terminate(), time.Since(began); code != 0 || took > 5*time.Second {
			t.Errorf("a server exited with %d after %v, want 0 within 5 s", code, took)
		}
		server.Restart()
		server.AwaitReady()
	}
	stop()
	load.resume()
	soon(t, "the long rebuild", spanning)
	soon(t, "its waiters", waiting)

	keys := 0
	for first := 0; first < callers; first += group {
		keys += max(next[first], next[first+1], next[first+2], next[first+3])
	}
	origin.want(t, keys)
}

func TestServerAddedBehindTheSameNameGetsTraffic(t *testing.T) {
	t.Parallel()
	s := deploy(t, onStandalone.deployment(t).valkey, 1).site(t)
	first, port, err := net.SplitHostPort(s.addr(0))
	need(t, err)
	const second = "127.0.0.2"

	var hosts atomic.Pointer[[]string]
	var reached atomic.Bool
	hosts.Store(&[]string{first})
	cache := corral.NewCache[string](s.connect("corral.test:"+port, corral.Options{
		LookupHost: func(context.Context, string) ([]string, error) { return *hosts.Load(), nil },
		DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			var server peer.Peer
			err := invoke(ctx, method, request, reply, conn, append(options, grpc.Peer(&server))...)
			if err == nil && server.Addr.String() == net.JoinHostPort(second, port) {
				reached.Store(true)
			}
			return err
		})},
	}), lasting)
	wantValue(t, cache, "k", returning("v"), "v")

	testbed.Start(t, testbed.Command{
		Path:  testbed.CorralBinary(t),
		Args:  []string{"serve", "--listen", net.JoinHostPort(second, port), "--admin-listen", "127.0.0.1:0", "--valkey", s.valkey.URL()},
		Ready: "corral: serving on ",
	})
	hosts.Store(&[]string{first, second})
	testbed.Eventually(t, func() error {
		if wantValue(t, cache, "k", returning("unused"), "v"); !reached.Load() {
			return fmt.Errorf("no call has reached %s", second)
		}
		return nil
	})
}
