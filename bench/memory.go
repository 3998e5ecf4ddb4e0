package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// A record keeps its writer's name, so this machine's own would make the figure vary.
const (
	podName   = "web-7d9f8b6c5d-x2k4p:1"
	shortName = "web1:12345"
)

// measureMemory finds what Valkey allocates for an entry, beyond a SET with expiry.
func (b *bench) measureMemory() {
	store, ctx := testbed.Standalone(b), context.Background()
	direct := store.Client()
	address := b.serve(store, 1)
	pod, host := rawCache(b.connect(address, corral.Options{Name: podName})), rawCache(b.connect(address, corral.Options{Name: shortName}))
	each := func(keys []string, write func(key string) error) float64 {
		b.forEach(keys, 16, func(_ int, key string) error { return write(key) })
		return b.freedByFlush(store.Nodes[0]) / float64(len(keys))
	}

	table := b.report.Table("memory", "Valkey's memory for each entry")
	for _, setting := range []struct {
		name        string
		size, count int
	}{{"100 B", 100, 4800}, {"1 KB", kilobyte, 4800}, {"100 KB", 100 * kilobyte, 1600}} {
		keys, value := numbered("product", size(b, setting.count, 16)), make([]byte, setting.size)
		// With one length, the figure would depend on where it falls among the allocator's sizes.
		for i := range keys {
			keys[i] += strings.Repeat("x", i%16)
		}
		rebuilt := func(cache *corral.Cache[[]byte], tags ...string) float64 {
			return each(keys, func(key string) error {
				_, err := cache.Fetch(ctx, key, returning(value, tags...))
				return err
			})
		}
		untagged, short, tagged := rebuilt(pod), rebuilt(host), rebuilt(pod, "catalog")
		plain := each(keys, func(key string) error {
			return direct.Do(ctx, direct.B().Set().Key(key).Value(string(value)).Ex(time.Hour).Build()).Error()
		})
		column, extra := report.Column{Name: setting.name, Unit: report.Bytes}, untagged-plain
		table.Set("SET with expiry", column, plain)
		table.Set("Corral, beyond that", column, extra)
		table.Set("With a client name of 10 bytes", column, short-plain)
		table.Set("With a tag", column, tagged-plain)
		b.report.Judge(report.Target{
			Name: fmt.Sprintf("Memory for an entry, beyond a SET with expiry (%s)", setting.name), Unit: report.Bytes, Value: extra, Limit: 300,
		})
	}
}

// freedByFlush is the memory of all keys, without the scripts and buffers that writing them allocated.
func (b *bench) freedByFlush(node *testbed.Node) float64 {
	used := func() (bytes float64) {
		_, rest, _ := strings.Cut(node.Text("INFO", "memory"), "used_memory:")
		_, err := fmt.Sscan(rest, &bytes)
		b.must(err)
		return bytes
	}
	// Valkey resizes its tables and its clients' buffers in the background.
	time.Sleep(size(b, 300*ms, 0))
	used()
	full := used()
	node.Do("FLUSHALL", "SYNC")
	return full - used()
}
