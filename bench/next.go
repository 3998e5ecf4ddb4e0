package main

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/internal/testbed"
)

const (
	nextTable  = "next"
	nextStock  = "Stock Next.js"
	nextRedis  = "Redis cache handler"
	nextByRPC  = "Corral"
	nextDirect = "Corral, direct reads"
	// nextCallers ask at once, for a cold page and for a cached one.
	nextCallers = 16
)

var (
	originCallsColumn = report.Column{Name: "Origin calls for a cold page", Unit: report.Count}
	pageRateColumn    = report.Column{Name: "Requests for a cached page", Unit: report.PerSecond}
	pageCPUColumn     = report.Column{Name: "Next.js's CPU time for each", Unit: report.Seconds}
)

// nextSite is the built application in the directory next, and its origin.
type nextSite struct {
	*bench
	directory string
	env       []string
	client    *http.Client
	calls     atomic.Int64
}

// measureNext runs two instances of one build with each cache handler.
func (b *bench) measureNext() {
	site, store := b.buildNextSite(), testbed.Standalone(b)
	corral := []string{"BENCH_HANDLER=corral", "CORRAL_ADDR=" + b.serve(store, 1)}
	table := b.report.Table(nextTable, "Next.js")
	var hits []operation
	pids := map[string]int{}
	for i, peer := range []struct {
		name string
		env  []string
	}{
		{nextStock, []string{"BENCH_HANDLER=stock"}},
		{nextRedis, []string{"BENCH_HANDLER=redis", "REDIS_URL=redis://" + store.Nodes[0].Addr()}},
		{nextByRPC, corral},
		{nextDirect, append([]string{"CORRAL_VALKEY=" + store.URL()}, corral...)},
	} {
		first, kept := site.start(peer.env)
		second, other := site.start(peer.env)
		urls, page := []string{first, second}, fmt.Sprint("/page", i)
		site.calls.Store(0)
		b.forEach(make([]string, nextCallers), nextCallers, func(caller int, _ string) error { return site.get(urls[caller%2] + page) })
		table.Set(peer.name, originCallsColumn, float64(site.calls.Load()))
		other.Kill()
		pids[peer.name] = kept.PID()
		hits = append(hits, operation{peer.name, nextCallers, func(int) error { return site.get(urls[0] + page) }})
	}

	site.calls.Store(0)
	// Node takes seconds to compile its hot paths.
	for _, hit := range hits {
		b.repeat(hit, size(b, 4*time.Second, time.Millisecond))
	}
	rates, requests, used := map[string][]float64{}, map[string]float64{}, map[string]float64{}
	for hit := range interleaved(size(b, 9, 1), hits) {
		before := b.cpuTime(pids[hit.name])
		count, took := b.repeat(hit, size(b, 400*time.Millisecond, time.Millisecond))
		used[hit.name] += b.cpuTime(pids[hit.name]) - before
		requests[hit.name] += count
		rates[hit.name] = append(rates[hit.name], count/took.Seconds())
	}
	if calls := site.calls.Load(); calls > 0 {
		b.Fatalf("cached pages made %d origin calls", calls)
	}
	for _, hit := range hits {
		table.Set(hit.name, pageRateColumn, report.Median(rates[hit.name]))
		table.Set(hit.name, pageCPUColumn, used[hit.name]/requests[hit.name])
	}
	b.report.Judge(report.Target{
		Name: "Origin calls for a cold page on two Next.js instances", Unit: report.Count, Limit: 1,
		Value: max(table.Get(nextByRPC, originCallsColumn), table.Get(nextDirect, originCallsColumn)),
	})
	for _, way := range []struct{ row, name string }{{nextDirect, "direct reads"}, {nextByRPC, "through a server"}} {
		name := "Requests a second for a cached Next.js page, to a Redis cache handler's (" + way.name + ")"
		b.judgeRatio(report.Target{Name: name, Limit: 0.9, AtLeast: true}, table.Get(way.row, pageRateColumn), table.Get(nextRedis, pageRateColumn))
	}
}

func nodeProgram() string { return cmp.Or(os.Getenv("CORRAL_NODE"), "node") }

func (b *bench) buildNextSite() *nextSite {
	site := &nextSite{bench: b, directory: b.repository("bench/next")}
	site.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: nextCallers, IdleConnTimeout: 2 * time.Second}}
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		site.calls.Add(1)
		time.Sleep(200 * time.Millisecond)
	}))
	b.Cleanup(origin.Close)
	site.env = []string{"NEXT_TELEMETRY_DISABLED=1", "NEXT_IGNORE_INCORRECT_LOCKFILE=1", "ORIGIN=" + origin.URL, "CLIENT=" + b.repository(".")}

	build := exec.Command(nodeProgram(), site.next("build")...) //nolint:gosec // The Makefile names the program.
	build.Env = append(append(os.Environ(), site.env...), "BENCH_HANDLER=corral")
	if said, err := build.CombinedOutput(); err != nil {
		b.Fatalf("next build: %v\n%s", err, said)
	}
	b.machine.note(nodeProgram(), "--version")
	return site
}

func (s *nextSite) next(command string, flags ...string) []string {
	return append([]string{filepath.Join(s.directory, "node_modules/next/dist/bin/next"), command, s.directory}, flags...)
}

// start returns a new instance, which has served a page, and its URL.
func (s *nextSite) start(env []string) (string, *testbed.Process) {
	address := testbed.FreeAddr(s)
	host, port, _ := net.SplitHostPort(address)
	process := testbed.Start(s, testbed.Command{Path: nodeProgram(), Args: s.next("start", "-H", host, "-p", port), Env: append(env, s.env...), Ready: "Ready in"})
	s.must(s.get("http://" + address + "/warm"))
	return "http://" + address, process
}

func (s *nextSite) get(url string) error {
	response, err := s.client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	return err
}
