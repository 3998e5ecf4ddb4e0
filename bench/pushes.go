package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/bench/internal/peers"
	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/internal/testbed"
)

var (
	p50Column   = report.Column{Name: "p50", Unit: report.Seconds}
	p99Column   = report.Column{Name: "p99", Unit: report.Seconds}
	worstColumn = report.Column{Name: "Worst", Unit: report.Seconds}
)

func recordDelays(table *report.Table, names []string, delays map[string][]float64) {
	for _, name := range names {
		table.Set(name, p50Column, report.Median(delays[name]))
		table.Set(name, worstColumn, slices.Max(delays[name]))
	}
}

// measureWake finds the time from a loader's return to that of the last waiter.
func (b *bench) measureWake() {
	config, ctx := b.servePeers(), context.Background()
	names := []string{peers.Corral, peers.PollingLock, peers.DoCache, peers.Memcached}
	caches := map[string][]peers.Cache{}
	for name := range interleaved(instances, names) {
		caches[name] = append(caches[name], b.open(name, config))
	}
	delays, waiters := map[string][]float64{}, size(b, 200, 8)
	for name := range interleaved(size(b, 31, 1), names) {
		var filled, last atomic.Pointer[time.Time]
		b.forEach(slices.Repeat([]string{uniqueKey()}, waiters+1), waiters+1, func(i int, key string) error {
			_, err := caches[name][i%instances].Fetch(ctx, key, func(context.Context) ([]byte, error) {
				// The random part keeps the fill from falling in step with anyone's polling.
				time.Sleep(50*time.Millisecond + rand.N(10*time.Millisecond))
				filled.Store(new(time.Now()))
				return make([]byte, kilobyte), nil
			})
			last.Store(new(time.Now()))
			return err
		})
		delays[name] = append(delays[name], last.Load().Sub(*filled.Load()).Seconds())
	}
	table := b.report.Table("wake", "From the fill to the last of 200 waiters")
	recordDelays(table, names, delays)
	fastest := least(table, p50Column, names[1:])
	b.report.Judge(report.Target{
		Name: "From the fill to the last of 200 waiters, to the fastest peer", Detail: fastest,
		Unit: report.Ratio, Value: table.Get(peers.Corral, p50Column) / table.Get(fastest, p50Column), Limit: 1.5,
	})
}

// measureDrop finds the time from calling Invalidate until another process's copy is gone.
func (b *bench) measureDrop() {
	config, key := b.servePeers(), uniqueKey()
	names := []string{peers.CorralL1, peers.DoCache}
	caches, watchers := map[string]peers.Cache{}, map[string]*testbed.Process{}
	for _, name := range names {
		caches[name], watchers[name] = b.open(name, config), b.child(childArguments("watch", name, config, key)...)
		// A watcher never rests, so only the one being measured may run.
		watchers[name].Freeze()
	}
	delays := map[string][]float64{}
	for name := range interleaved(size(b, 5, 1), names) {
		watchers[name].Thaw()
		time.Sleep(size(b, 100*time.Millisecond, 0))
		for range size(b, 20, 2) {
			delays[name] = append(delays[name], b.timeDrop(caches[name], watchers[name], key))
		}
		watchers[name].Freeze()
	}
	recordDelays(b.report.Table("drop", "From Invalidate to the drop in another process"), names, delays)
}

func (b *bench) timeDrop(cache peers.Cache, watcher *testbed.Process, key string) (seconds float64) {
	testbed.Eventually(b, func() error {
		before := watcher.Logs()
		if !strings.HasSuffix(before, "ready\n") {
			return errors.New("the watcher has no copy")
		}
		start := time.Now()
		b.must(cache.Invalidate(context.Background(), key))
		var line string
		testbed.Eventually(b, func() error {
			var found bool
			if line, _, found = strings.Cut(watcher.Logs()[len(before):], "\n"); !found {
				return errors.New("the watcher kept its copy")
			}
			return nil
		})
		dropped, err := strconv.ParseInt(line, 10, 64)
		if seconds = time.Unix(0, dropped).Sub(start).Seconds(); err == nil && seconds < 0 {
			err = fmt.Errorf("the copy went %v s before the invalidation", -seconds)
		}
		return err
	})
	return seconds
}
