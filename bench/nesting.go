package main

import (
	"crypto/rand"
	"encoding/json"
	"math"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/internal/testbed"
)

// fetchCost is what the fetcher prints for one kind of fetch.
type fetchCost struct {
	Name                 string
	Seconds, Allocations float64
	Nests                bool
}

// measureNesting sets today's Go client beside the last one that knew nothing of parts, on one server.
func (b *bench) measureNesting() {
	const fetcher, today, released = "bench/fetcher", "Today", "Before parts"
	binaries := map[string]string{today: filepath.Join(testbed.TempDir(b), "fetcher"), released: testbed.ReleaseBeforeParts(b).Build(b, fetcher)}
	b.execute(exec.Command("go", "build", "-C", b.repository(fetcher), "-o", binaries[today])) //nolint:gosec // Both paths are the benchmark's own.
	server := testbed.Serve(b, "--valkey", testbed.Standalone(b).URL())

	timeOf := func(client string) report.Column { return report.Column{Name: client + ": time", Unit: report.Seconds} }
	allocationsOf := func(client string) report.Column {
		return report.Column{Name: client + ": allocations", Unit: report.Count}
	}
	var costs []fetchCost
	tallies := map[string]tally{}
	for client := range interleaved(size(b, 7, 1), []string{today, released}) {
		printed, err := exec.Command(binaries[client], //nolint:gosec // It has just been built.
			"-address", server.Addr(), "-namespace", rand.Text(), "-count", strconv.Itoa(size(b, 500, 20))).Output()
		b.must(err)
		b.must(json.Unmarshal(printed, &costs))
		for _, cost := range costs {
			if tallies[cost.Name] == nil {
				tallies[cost.Name] = tally{}
			}
			tallies[cost.Name].add(timeOf(client), cost.Seconds)
			tallies[cost.Name].add(allocationsOf(client), cost.Allocations)
		}
	}
	table, extra := b.report.Table("nesting", "A Go fetch with and without parts"), 0.0
	for _, cost := range costs {
		for _, column := range []report.Column{timeOf(today), timeOf(released), allocationsOf(today), allocationsOf(released)} {
			table.Set(cost.Name, column, report.Median(tallies[cost.Name][column]))
		}
		if !cost.Nests {
			extra = max(extra, table.Get(cost.Name, allocationsOf(today))-table.Get(cost.Name, allocationsOf(released)))
		}
	}
	// Background work adds fractions of an allocation to each fetch, so it is the difference that is rounded.
	b.report.Judge(report.Target{Name: "Allocations that parts add to a Go fetch that nests nothing", Unit: report.Count, Value: math.Round(extra)})
}
