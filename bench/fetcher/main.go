// Command fetcher prints the time and the allocations of each kind of fetch, for one
// caller. It is built against today's Go client and against an earlier release's, so it
// imports nothing else of this repository.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

var (
	address   = flag.String("address", "", "the server")
	namespace = flag.String("namespace", "", "makes the keys new")
	count     = flag.Int("count", 0, "how many fetches of each kind to make; a thousand times as many from L1")
)

type cost struct {
	Name                 string
	Seconds, Allocations float64
	Nests                bool
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func measure(name string, count int, fetch func(i int)) cost {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := time.Now()
	for i := range count {
		fetch(i)
	}
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	return cost{Name: name, Seconds: took.Seconds() / float64(count), Allocations: float64(after.Mallocs-before.Mallocs) / float64(count)}
}

func load(_ context.Context, item *corral.Item) ([]byte, error) {
	item.Tag("products")
	return make([]byte, 1024), nil
}

// requestContext has as many layers as a web request's, which a fetch searches for a loader.
func requestContext() context.Context {
	type layer int
	ctx := context.Background()
	for i := range layer(5) {
		ctx = context.WithValue(ctx, i, i) //nolint:fatcontext // The layers are what is measured.
	}
	return ctx
}

func main() {
	flag.Parse()
	client := must(corral.Connect(*address, corral.Options{Namespace: *namespace}))
	defer client.Close()
	ctx, policy, raw := requestContext(), corral.Policy{TTL: time.Hour, Beta: corral.Off}, corral.WithCodec(corral.Raw{})
	cache := corral.NewCache[[]byte](client, policy, raw)
	copies := corral.NewCache[[]byte](client, policy, raw, corral.WithL1(corral.L1{Lifetime: time.Hour, Prefixes: []string{"part"}}))
	for hits := 0; hits < 3; time.Sleep(20 * time.Millisecond) { // The first copy may be dropped by the event of its own write.
		if must(copies.FetchResult(ctx, "part", load)).Source == corral.SourceL1 {
			hits++
		}
	}
	page := func(ctx context.Context, _ *corral.Item) ([]byte, error) { return cache.Fetch(ctx, "part", load) }
	fromL1 := func(int) { must(copies.Fetch(ctx, "part", load)) }
	costs := []cost{measure("An L1 hit", *count*1000, fromL1)}
	must(cache.Fetch(ctx, "slow", func(ctx context.Context, item *corral.Item) ([]byte, error) {
		costs = append(costs, measure("An L1 hit while another caller's loader runs", *count*1000, fromL1))
		return load(ctx, item)
	}))
	costs = append(costs,
		measure("A hit through a server", *count, func(int) { must(cache.Fetch(ctx, "part", load)) }),
		measure("A rebuild", *count, func(i int) { must(cache.Fetch(ctx, "plain:"+strconv.Itoa(i), load)) }),
		measure("A rebuild from one part, which is a hit", *count, func(i int) { must(cache.Fetch(ctx, "nested:"+strconv.Itoa(i), page)) }))
	costs[len(costs)-1].Nests = true
	must(os.Stdout.Write(must(json.Marshal(costs))))
}
