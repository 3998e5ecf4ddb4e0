package corral_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

func BenchmarkL1Hit(b *testing.B) {
	cache, ctx := l1Cache(b, connect(b, servertest.Start(b).Addr()), lasting), b.Context()
	warm(b, cache, "k", returns("v"))
	b.ReportAllocs()
	for b.Loop() {
		_, _ = cache.Fetch(ctx, "k", fails)
	}
}

// BenchmarkHit sets Fetch beside one bare RPC for each key, with 1 KB values.
// The server runs in this process, so its time and allocations are included.
func BenchmarkHit(b *testing.B) {
	client := connect(b, servertest.Start(b).Addr())
	cache, stub := corral.NewCache[[]byte](client, lasting, raw), corralv1.NewCacheServiceClient(client.Conn())
	keys, load := numbered(64), returns(make([]byte, 1024))
	byFetch := func(ctx context.Context, key string) error {
		_, err := cache.Fetch(ctx, key, load)
		return err
	}
	byStub := func(ctx context.Context, key string) error {
		_, err := stub.AcquireLease(ctx, &corralv1.AcquireLeaseRequest{Key: key})
		return err
	}
	for _, key := range keys {
		must(b, byFetch(b.Context(), key))
	}
	run := func(name string, keys []string, hit func(context.Context, string) error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var done atomic.Int64
			var callers sync.WaitGroup
			for _, key := range keys {
				callers.Go(func() {
					ctx, cancel := context.WithCancel(b.Context())
					defer cancel()
					for done.Add(1) <= int64(b.N) {
						if err := hit(ctx, key); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			callers.Wait()
		})
	}
	run("fetch/callers=1", keys[:1], byFetch)
	run("stub/callers=1", keys[:1], byStub)
	run("fetch/callers=64", keys, byFetch)
	run("stub/callers=64", keys, byStub)
}
