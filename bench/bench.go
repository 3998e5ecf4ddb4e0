package main

import (
	"context"
	"fmt"
	"iter"
	"net"
	"os"
	"strings"
	"time"

	"github.com/corral-cache/corral/bench/internal/peers"
	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

const (
	kilobyte = 1024
	// instances is the number of application instances, each with its own clients.
	instances = 4
)

var lasting = corral.Policy{TTL: time.Hour, Stale: time.Hour}

// bench is one part of a run.
type bench struct {
	testbed.TB
	report    *report.Report
	machine   *machine
	quick     bool
	scenarios []string
}

// size picks between the real size of something and that of a quick run.
func size[T any](b *bench, full, quick T) T {
	if b.quick {
		return quick
	}
	return full
}

func (b *bench) must(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// scope gives body a bench whose cleanups run when body returns.
func (b *bench) scope(body func(*bench)) {
	b.must(testbed.Run(func(tb testbed.TB) {
		inner := *b
		inner.TB = tb
		body(&inner)
	}))
}

// interleaved yields every contender once in each round, and starts each round
// with the next, so that a change in the machine's speed falls on all alike.
func interleaved[T any](rounds int, contenders []T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for i := range rounds * len(contenders) {
			if !yield(contenders[(i+i/len(contenders))%len(contenders)]) {
				return
			}
		}
	}
}

// serve starts Corral servers with default settings, and returns their addresses.
func (b *bench) serve(store *testbed.Valkey, count int) string {
	addresses := make([]string, count)
	for i := range addresses {
		addresses[i] = testbed.Serve(b, "--valkey", store.URL()).Addr()
	}
	return strings.Join(addresses, ",")
}

// servePeers starts what the Go peers need: Valkey, two Corral servers and memcached.
func (b *bench) servePeers() peers.Config {
	store, memcached := testbed.Standalone(b), testbed.FreeAddr(b)
	host, port, _ := net.SplitHostPort(memcached)
	testbed.Start(b, testbed.Command{Path: "memcached", Args: []string{"-l", host, "-p", port, "-u", "nobody", "-m", "256"}})
	testbed.Eventually(b, func() error {
		conn, err := net.Dial("tcp", memcached)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	b.machine.note("memcached", "-V")
	return peers.Config{
		Corral: b.serve(store, 2), Valkey: store.Nodes[0].Addr(), Memcached: memcached,
		TTL: lasting.TTL, Stale: lasting.Stale, LockTime: b.lockTime(),
	}
}

// lockTime is valkeylock's default. The peers that have no default get it too.
func (b *bench) lockTime() time.Duration { return size(b, 5*time.Second, time.Second) }

func (b *bench) open(peer string, config peers.Config) peers.Cache {
	cache, err := peers.Open[peer](config)
	b.must(err)
	b.Cleanup(cache.Close)
	return cache
}

func (b *bench) connect(address string, options corral.Options) *corral.Client {
	client, err := corral.Connect(address, options)
	b.must(err)
	b.Cleanup(func() { _ = client.Close() })
	b.must(client.Ping(context.Background()))
	return client
}

// child runs one of this program's hidden commands, until it has printed "ready".
func (b *bench) child(args ...string) *testbed.Process {
	self, err := os.Executable()
	b.must(err)
	return testbed.Start(b, testbed.Command{Path: self, Args: args, Env: []string{childVariable + "=1"}, Ready: "ready"})
}

func rawCache(client *corral.Client, options ...corral.CacheOption) *corral.Cache[[]byte] {
	return corral.NewCache[[]byte](client, lasting, append(options, corral.WithCodec(corral.Raw{}))...)
}

func returning(value []byte, tags ...string) corral.Loader[[]byte] {
	return func(_ context.Context, item *corral.Item) ([]byte, error) {
		item.Tag(tags...)
		return value, nil
	}
}

func numbered(prefix string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s:%07d", prefix, i)
	}
	return keys
}
