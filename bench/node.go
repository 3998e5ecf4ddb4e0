package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/internal/testbed"
)

// measureNode sets the Node client against bentocache on a cold key, and its hits against the libraries that they use.
func (b *bench) measureNode() {
	b.machine.note(nodeProgram(), "--version")
	store := testbed.Standalone(b)
	address := b.serve(store, 1)
	_, valkeyPort, _ := net.SplitHostPort(store.Nodes[0].Addr())
	b.scope(func(b *bench) { b.measureNodeColdKey(address, valkeyPort) })
	b.measureNodeHits(address, valkeyPort)
}

func (b *bench) measureNodeColdKey(address, valkeyPort string) {
	var calls atomic.Int64
	origin := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		calls.Add(1)
		time.Sleep(200 * time.Millisecond)
	}))
	b.Cleanup(origin.Close)
	script, listeners := b.repository("bench/node/instance.mjs"), make([]string, instances)
	for i := range listeners {
		listeners[i] = testbed.FreeAddr(b)
		_, port, _ := net.SplitHostPort(listeners[i])
		testbed.Start(b, testbed.Command{Path: nodeProgram(), Args: []string{script, port, address, valkeyPort, origin.URL}, Ready: "ready"})
	}

	const corral = "Corral"
	client := &http.Client{Timeout: time.Minute}
	peers, counts := []string{corral, "bentocache"}, map[string][]float64{}
	for peer := range interleaved(size(b, 3, 1), peers) {
		key := "cold" + strconv.Itoa(len(counts[peer]))
		b.forEach(listeners, instances, func(_ int, listener string) error {
			response, err := client.Get("http://" + listener + "/" + peer + "/" + key)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if response.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %s", peer, response.Status)
			}
			return nil
		})
		counts[peer] = append(counts[peer], float64(calls.Swap(0)))
	}
	table, column := b.report.Table("node-cold", "A cold key in four Node processes"), report.Column{Name: "Origin calls", Unit: report.Count}
	for _, peer := range peers {
		table.Set(peer, column, report.Percentile(counts[peer], 1))
	}
	b.report.Judge(report.Target{Name: "Origin calls for a cold key in four Node processes", Unit: report.Count, Limit: 1, Value: table.Get(corral, column)})
}

// measureNodeHits judges by the Node process's CPU time, which other work on the machine disturbs least.
func (b *bench) measureNodeHits(address, valkeyPort string) {
	rounds, steps := size(b, "36", "1"), size(b, "20", "1")
	command := exec.Command(nodeProgram(), b.repository("bench/node/hits.mjs"), address, valkeyPort, rounds, steps) //nolint:gosec // The Makefile names the program.
	command.Stderr = os.Stderr
	said, err := command.Output()
	b.must(err)
	var turns map[string][]struct{ Elapsed, CPU float64 }
	b.must(json.Unmarshal(said, &turns))

	table := b.report.Table("node-hits", "The cost of a hit in Node")
	cpu, rate := map[string]float64{}, map[string]float64{}
	for _, row := range []struct{ id, name string }{
		{"lookup", "An awaited lru-cache lookup"}, {"l1", "L1 hit"},
		{"plain 1", "GET and JSON.parse, one caller"}, {"direct 1", "Direct hit, one caller"},
		{"plain 64", "GET and JSON.parse, 64 callers"}, {"direct 64", "Direct hit, 64 callers"},
	} {
		var used, rates []float64
		for _, turn := range turns[row.id] {
			used, rates = append(used, turn.CPU), append(rates, 1/turn.Elapsed)
		}
		cpu[row.id], rate[row.id] = report.Median(used), report.Median(rates)
		table.Set(row.name, report.Column{Name: "Node's CPU time", Unit: report.Seconds}, cpu[row.id])
		table.Set(row.name, report.Column{Name: "Calls", Unit: report.PerSecond}, rate[row.id])
	}
	byCPU := func(ratio float64) string { return report.Ratio.Format(ratio) + " by Node's CPU time" }
	for _, callers := range []struct{ id, name string }{{" 1", "one caller"}, {" 64", "64 callers"}} {
		direct, plain := "direct"+callers.id, "plain"+callers.id
		name := "Rate of direct hits in Node, to GET and JSON.parse (" + callers.name + ")"
		b.judgeRatio(report.Target{Name: name, Limit: 0.7, AtLeast: true, Detail: byCPU(cpu[plain] / cpu[direct])}, rate[direct], rate[plain])
	}
	b.judgeRatio(report.Target{Name: "An L1 hit in Node, to an awaited lru-cache lookup", Limit: 3, Detail: byCPU(cpu["l1"] / cpu["lookup"])}, rate["lookup"], rate["l1"])
}
