//go:build slow

package faults_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// maxFallbacks is low enough for a host's callers to reach. But for it and the
// lifetimes, which the workers in testdata repeat, the clients have their defaults.
const maxFallbacks = 2

var (
	policy    = corral.Policy{TTL: 8 * time.Second, Stale: time.Hour}
	forever   = corral.Policy{TTL: time.Hour}
	errOrigin = errors.New("the origin is down")
)

// loader returns the id of each key's load, or nil if the origin fails.
type loader func(keys []string) map[string]int64

// caller makes one call at a time. It gives answered the reply for each of the
// request's keys, before any background work.
type caller func(r request, load loader, answered func(map[string]reply))

// forEveryKey is the answer to a call that has one outcome for all its keys.
func forEveryKey(r request, one reply) map[string]reply {
	replies := map[string]reply{}
	for key := range r.tags() {
		replies[key] = one
	}
	return replies
}

// setup is what a host's clients are given.
type setup struct {
	addresses, namespace string
	// valkey is empty unless they read directly.
	valkey string
	// directHit is called for each key that a fetch has read directly.
	directHit func()
}

// goCaller is a client, which any number of goroutines may use.
func goCaller(t *testing.T, s setup) (_ caller, closeClient func() error) {
	t.Helper()
	client, err := corral.Connect(s.addresses, corral.Options{
		Namespace: s.namespace, Valkey: s.valkey, MaxFallbacks: maxFallbacks, Logger: slog.New(slog.DiscardHandler),
		Hooks: corral.Hooks{Fetch: func(stats corral.FetchStats) {
			if stats.Direct {
				s.directHit()
			}
		}},
	})
	need(t, err)
	t.Cleanup(func() { _ = client.Close() })
	cache := corral.NewCache[int64](client, policy, corral.WithL1(corral.L1{}))
	registers := corral.NewCache[int64](client, forever)

	return func(r request, load loader, answered func(map[string]reply)) {
		ctx := context.Background()
		var options []corral.FetchOption
		if r.Fresh {
			options = append(options, corral.RequireFresh())
		}
		var batch map[string]corral.Result[int64]
		var result corral.Result[int64]
		var err error
		switch {
		case r.Batch != nil:
			batch, err = cache.FetchManyResults(ctx, slices.Collect(maps.Keys(r.Batch)), func(_ context.Context, items corral.Items) (map[string]int64, error) {
				return loadItems(r, items, load)
			}, options...)
		case r.Do == fetch:
			result, err = cache.FetchResult(ctx, r.Key, func(_ context.Context, item *corral.Item) (int64, error) {
				ids, err := loadItems(r, corral.Items{r.Key: item}, load)
				return ids[r.Key], err
			}, options...)
		case r.Do == put && r.Tag != "":
			err = cache.Put(ctx, r.Key, r.Value, corral.Tagged(r.Tag))
		case r.Do == put:
			err = registers.Put(ctx, r.Key, r.Value)
		case r.Do == get:
			result, err = registers.Get(ctx, r.Key)
		case r.Do == increment:
			result.Value, err = registers.Increment(ctx, r.Key, 1)
		case r.Do == invalidateKey:
			_, err = client.Invalidate(ctx, corral.Invalidation{Keys: []string{r.Key}, Soft: r.Soft})
		case r.Do == invalidateTag:
			_, err = client.Invalidate(ctx, corral.Invalidation{Tags: []string{r.Tag}, Soft: r.Soft})
		case r.Do == invalidateAll:
			_, err = client.Invalidate(ctx, corral.Invalidation{All: true})
		}
		outcome := reply{Source: result.Source, Value: result.Value}
		if err != nil && !errors.Is(err, corral.ErrMiss) {
			outcome = reply{Failure: failureOf(err), Message: err.Error()}
		}
		replies := forEveryKey(r, outcome)
		for key, result := range batch {
			replies[key] = reply{Source: result.Source, Value: result.Value}
		}
		answered(replies)
	}, client.Close
}

func loadItems(r request, items corral.Items, load loader) (map[string]int64, error) {
	for key, item := range items {
		if item.Tag(r.tags()[key]); key == briefKey {
			item.SetTTL(briefTTL)
			item.SetStale(0)
			item.SetStaleIfError(time.Hour)
		}
	}
	if ids := load(items.Keys()); ids != nil {
		return ids, nil
	}
	return nil, errOrigin
}

func failureOf(err error) failure {
	if _, is := errors.AsType[*corral.BusyError](err); is {
		return busy
	}
	if _, is := errors.AsType[*corral.FailingError](err); is {
		return failing
	}
	switch {
	case errors.Is(err, corral.ErrUnavailable):
		return unavailable
	case errors.Is(err, errOrigin):
		return originDown
	default:
		return unexpected
	}
}

// phpPool is the PHP of one host: workers that share a breaker, a voucher and an L1 listener.
type phpPool struct {
	setup

	t   *testing.T
	dir string
}

func startPHPPool(t *testing.T, s setup) *phpPool {
	t.Helper()
	p := &phpPool{setup: s, t: t, dir: testbed.TempDir(t)}
	testbed.Start(t, testbed.Command{
		Path:  "php",
		Args:  []string{"../../clients/php/bin/corral-listen", "--addr", s.addresses, "--namespace", s.namespace, "--state-directory", p.dir},
		Ready: "L1 is on",
	})
	return p
}

// worker starts a long-lived PHP process, whose loader asks this one for its result.
func (p *phpPool) worker() (caller, *testbed.Process) {
	p.t.Helper()
	socket := filepath.Join(testbed.TempDir(p.t), "socket")
	process := testbed.Start(p.t, testbed.Command{
		Path:  "php",
		Args:  []string{"-d", "apc.enable_cli=1", "testdata/worker.php", socket, p.addresses, p.namespace, p.dir, p.valkey},
		Ready: "ready\n",
	})
	conn, err := net.Dial("unix", socket)
	need(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	in, out := json.NewDecoder(conn), json.NewEncoder(conn)

	return func(r request, load loader, answered func(map[string]reply)) {
		for err := out.Encode(r); ; {
			var said struct {
				Load    []string
				Replies map[string]reply
				Direct  int
			}
			switch err = errors.Join(err, in.Decode(&said)); {
			case err != nil && process.Running():
				answered(forEveryKey(r, reply{Failure: unexpected, Message: err.Error()}))
				return
			case err != nil:
				answered(forEveryKey(r, reply{Failure: died, Message: process.Logs()}))
				return
			case said.Load != nil:
				err = out.Encode(load(said.Load))
			case said.Replies != nil:
				answered(said.Replies)
				for range said.Direct {
					p.directHit()
				}
			default:
				return
			}
		}
	}, process
}

func need(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
