//go:build slow

package faults_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// Each host has one L1. All but nearHost reach the servers through proxies.
const (
	nearHost, goHost, phpHost, nodeHost = "go-near", "go", "php", "node"
	// These read Valkey directly.
	goReader, phpReader, nodeReader = "go-reader", "php-reader", "node-reader"
)

var hosts = []string{nearHost, goHost, phpHost, nodeHost, goReader, phpReader, nodeReader}

func readsDirectly(host string) bool { return strings.HasSuffix(host, "-reader") }

// languageOf is "go", "php" or "node".
func languageOf(host string) string {
	language, _, _ := strings.Cut(host, "-")
	return language
}

const (
	// Each host has one more caller, for the quiet key.
	callersPerHost = 2
	// calm is how long nothing may be amiss before an episode is sound.
	calm = time.Second
	// slowCall is more than a wait for two slow rebuilds takes.
	slowCall = time.Second
)

var episodes atomic.Int64

// episode is a namespace under load, from before its faults until it has recovered.
type episode struct {
	*rig
	workload

	t         *testing.T
	namespace string
	php       *phpPool
	near      caller
	// struck is when the fault began. One that takes time to arrange corrects it.
	struck instant
	// stop ends the load, and waits for every call and loader.
	stop func()
}

func (r *rig) begin(t *testing.T) *episode {
	t.Helper()
	e := &episode{rig: r, t: t, namespace: fmt.Sprint("episode-", episodes.Add(1))}
	e.history = &history{began: time.Now(), replicated: r.replicated, directHits: map[string][]instant{}}
	callers := map[string][]caller{}
	var closers []func() error
	connect := map[string]func(*testing.T, setup) (caller, func() error){goHost: goCaller, nodeHost: r.node.caller}
	for _, host := range hosts {
		setup := r.setupOf(host, e.namespace, func() { e.noteDirectHit(host) })
		if shared := connect[languageOf(host)]; shared != nil {
			call, closeClient := shared(t, setup)
			callers[host], closers = slices.Repeat([]caller{call}, callersPerHost+1), append(closers, closeClient)
			continue
		}
		pool := startPHPPool(t, setup)
		for range callersPerHost + 1 {
			worker, _ := pool.worker()
			callers[host] = append(callers[host], worker)
		}
		if host == phpHost {
			e.php = pool
		}
	}
	e.near = callers[nearHost][0]

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { e.watchMachine(ctx) })
	repeat := func(host string, call caller, pause time.Duration, next func() request) {
		running.Go(func() {
			for ctx.Err() == nil {
				if o := e.perform(host, call, next()); o.Failure == died {
					t.Errorf("a worker ended: %v", o)
					return
				}
				time.Sleep(pause/2 + rand.N(pause))
			}
		})
	}
	for host, all := range callers {
		repeat(host, all[0], 50*time.Millisecond, func() request { return fetchOf(quietKey) })
		for _, call := range all[1:] {
			repeat(host, call, 20*time.Millisecond, e.next)
		}
	}
	repeat(nearHost, e.near, 400*time.Millisecond, func() request { return request{Do: invalidateKey, Key: quietKey} })
	e.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		for _, closeClient := range closers {
			_ = closeClient()
		}
	})
	t.Cleanup(e.stop)
	return e
}

func (r *rig) setupOf(host, namespace string, directHit func()) setup {
	var addresses []string
	for i, server := range r.servers {
		addresses = append(addresses, map[bool]string{true: server.Addr(), false: r.front[i].Addr()}[host == nearHost])
	}
	s := setup{addresses: strings.Join(addresses, ","), namespace: namespace, directHit: directHit}
	if readsDirectly(host) {
		if s.valkey = r.valkey.URL(); r.side != nil {
			s.valkey = r.valkey.URLVia(r.side.Addr())
		}
	}
	return s
}

// amiss reports whether a user would notice o.
func (o *operation) amiss() bool {
	return o.MaxHold == 0 && (o.Failure == unavailable || o.Failure == busy || withoutLease(o.Source) || o.slowBy(o.answer))
}

// slowBy reports whether o has taken noticeably long at that time. A batch may
// run its own loader before it waits, and again afterwards.
func (o *operation) slowBy(then instant) bool {
	if o.Batch != nil {
		then -= 2 * slowLoad
	}
	return then-o.call > slowCall
}

// awaitSound returns once nothing has been amiss for a while, in which each host
// has written, has fetched a batch and has read from L1 and from the store, each
// direct reader has had a direct hit, and each key was fresh.
func (e *episode) awaitSound() {
	e.t.Helper()
	from := e.now()
	testbed.Eventually(e.t, func() error {
		e.mu.Lock()
		defer e.mu.Unlock()
		now := e.now()
		for _, o := range e.operations {
			merelySlow := o.Failure == "" && !withoutLease(o.Source) && o.answer != never && e.under(starved, o.call, o.answer)
			if o.amiss() && !merelySlow && (o.answer != never || o.slowBy(now)) {
				from = max(from, min(o.answer, now))
			}
		}
		lacking := map[string]bool{}
		for _, host := range hosts {
			lacking[host+" write"], lacking[host+" batch"], lacking[host+" l1"], lacking[host+" hit"] = true, true, true, true
			if readsDirectly(host) && e.directHitsOf(host, from, never) == 0 {
				lacking[host+" direct hit"] = true
			}
		}
		for _, key := range readKeys {
			lacking["fresh "+key] = true
		}
		for _, o := range e.where(func(o *operation) bool { return o.call >= from && o.answer != never }) {
			if o.Batch != nil {
				delete(lacking, o.host+" batch")
			}
			switch {
			case o.isWrite():
				delete(lacking, o.host+" write")
			case o.Fresh:
				delete(lacking, "fresh "+o.Key)
			case o.Source == corral.SourceL1 || o.Source == corral.SourceHit:
				delete(lacking, o.host+" "+string(o.Source))
			}
		}
		if len(lacking) > 0 || now < from+calm {
			return fmt.Errorf("no recovery: since something was last amiss, %v ago, there was no %q", now-from, slices.Sorted(maps.Keys(lacking)))
		}
		return nil
	})
}

// play injects the faults under load, heals them, and checks the history.
func (r *rig) play(t *testing.T, faults ...fault) outcome {
	e := r.begin(t)
	e.awaitSound()

	var ends, heals []func()
	var times outcome
	e.struck = e.now()
	for _, f := range faults {
		if f.limits != 0 {
			ends = append(ends, e.allow(f.limits))
		}
		if heal := f.inject(e); heal != nil {
			heal = sync.OnceFunc(heal)
			// A failed episode leaves the rig whole for the next.
			t.Cleanup(heal)
			heals = append(heals, heal)
		}
	}
	if len(faults) == 1 && faults[0].survived {
		time.Sleep(time.Until(e.began.Add(e.struck + faults[0].atLeast)))
		e.awaitSound()
		times.from, times.until = e.struck, e.now()
	} else {
		time.Sleep(*faultTime)
		times.from, times.until = e.now(), never
	}
	times.struck, times.healed = e.struck, e.now()
	for _, heal := range slices.Backward(heals) {
		heal()
	}
	if len(heals) > 0 {
		// A cluster goes on calling a shard failed for seconds after it is back, and a server may hear that late.
		r.valkey.AwaitReplicas()
	}
	if len(heals)+len(ends) > 0 {
		e.awaitSound()
	}
	for _, end := range ends {
		end()
	}
	// What follows has no excuse.
	time.Sleep(calm / 2)
	e.stop()

	e.judge()
	e.clear()
	return times.measure(e.history)
}

func (e *episode) judge() {
	const shown = 3
	if n := e.count(starved, 0, never); n > 0 {
		e.t.Logf("the machine was overloaded %d times, and no time bound was checked then", n)
	}
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if violations := checks[name](e.history); len(violations) > 0 {
			e.t.Errorf("%s is violated %d times:\n%s", name, len(violations), lines(violations[:min(shown, len(violations))]))
		}
	}
	if e.t.Failed() {
		e.t.Logf("the history is in %s", e.save())
	}
}

// clear gives the namespace's memory back.
func (e *episode) clear() {
	client, err := corral.Connect(e.servers[0].Addr(), corral.Options{Namespace: e.namespace})
	need(e.t, err)
	defer client.Close()
	testbed.Eventually(e.t, func() error {
		_, err := client.Invalidate(e.t.Context(), corral.Invalidation{All: true})
		return err
	})
}

// catchHolder has a new PHP worker take the slow key's lease, and runs strike
// while its loader waits. The loader ends when finish is called.
func (e *episode) catchHolder(maxHold time.Duration, strike func(*testbed.Process, *load)) (process *testbed.Process, finish func()) {
	e.t.Helper()
	worker, process := e.php.worker()
	caught, finished := make(chan *load, 1), make(chan struct{})
	r := fetchOf(slowKey)
	r.Fresh, r.MaxHold = true, maxHold.Seconds()
	var fetching sync.WaitGroup
	var l *load
	testbed.Eventually(e.t, func() error {
		returned := make(chan struct{})
		e.perform(nearHost, e.near, request{Do: invalidateKey, Key: slowKey})
		fetching.Go(func() {
			defer close(returned)
			e.performWith(phpHost, worker, r, func(loads []*load) bool {
				caught <- loads[0]
				<-finished
				return true
			})
		})
		select {
		case l = <-caught:
			return nil
		case <-returned:
			return errors.New("other callers get the lease first")
		}
	})
	strike(process, l)
	return process, func() {
		close(finished)
		fetching.Wait()
	}
}
