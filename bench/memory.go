package main

import (
	"context"
	"fmt"
	"time"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// podName is what a client on Kubernetes calls itself. A record keeps its
// writer's name, so this machine's own would make the figure vary.
const podName = "web-7d9f8b6c5d-x2k4p:1"

// measureMemory finds what Valkey allocates for an entry, beyond a SET with expiry.
func (b *bench) measureMemory() {
	store, ctx := testbed.Standalone(b), context.Background()
	node, direct := store.Nodes[0], store.Client()
	cache := rawCache(b.connect(b.serve(store, 1), corral.Options{Name: podName}))
	allocated := func() float64 {
		stats, err := node.Do("MEMORY", "STATS").AsMap()
		b.must(err)
		total, clients := stats["total.allocated"], stats["clients.normal"]
		all, _ := total.AsInt64()
		buffers, _ := clients.AsInt64()
		return float64(all - buffers)
	}
	each := func(keys []string, write func(key string) error) float64 {
		// Scripts and buffers are allocated once, by the first writes.
		b.forEach(numbered("warm-up", 64), 16, func(_ int, key string) error { return write(key) })
		node.Do("FLUSHALL", "SYNC")
		before := allocated()
		b.forEach(keys, 16, func(_ int, key string) error { return write(key) })
		return (allocated() - before) / float64(len(keys))
	}

	table := b.report.Table("memory", "Valkey's memory for each entry")
	for _, setting := range []struct {
		name string
		size int
	}{{"100 B", 100}, {"1 KB", kilobyte}, {"100 KB", 100 * kilobyte}} {
		keys, value := numbered("product", size(b, 5000, 20)), make([]byte, setting.size)
		rebuilt := func(tags ...string) float64 {
			return each(keys, func(key string) error {
				_, err := cache.Fetch(ctx, key, returning(value, tags...))
				return err
			})
		}
		untagged, tagged := rebuilt(), rebuilt("catalog")
		plain := each(keys, func(key string) error {
			return direct.Do(ctx, direct.B().Set().Key(key).Value(string(value)).Ex(time.Hour).Build()).Error()
		})
		column, extra := report.Column{Name: setting.name, Unit: report.Bytes}, untagged-plain
		table.Set("SET with expiry", column, plain)
		table.Set("Corral, beyond that", column, extra)
		table.Set("Corral with a tag, beyond that", column, tagged-plain)
		b.report.Judge(report.Target{
			Name: fmt.Sprintf("Memory for an entry, beyond a SET with expiry (%s)", setting.name), Unit: report.Bytes, Value: extra, Limit: 300,
		})
	}
}
