package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/bench/internal/peers"
	"github.com/corral-cache/corral/bench/internal/report"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestQuickRunMeasuresEverythingThatThePageShows(t *testing.T) {
	run := runCommand{Parts: partNames(), Scenarios: scenarioIDs(), Quick: true, Out: t.TempDir()}
	if err := run.Run(); err != nil {
		t.Fatal(err)
	}
	var results report.Report
	if err := json.Unmarshal([]byte(read(t, run.Out, "results.json")), &results); err != nil {
		t.Fatal(err)
	}
	for language, names := range map[string][]string{"Go": goPeers, "PHP": phpPeers} {
		table := results.Table(tableID(language, cold), "")
		for _, peer := range names {
			queries := table.Get(peer, queriesColumn)
			if !(queries >= 1) || (strings.Contains(peer, "Corral") && queries != 1) {
				t.Errorf("%s made %v queries for a cold key", peer, queries)
			}
		}
		if stale := results.Table(tableID(language, invalidated), "").Get(names[0], staleColumn); stale != 0 {
			t.Errorf("%s served %v stale reads", names[0], stale)
		}
	}

	docs, page := t.TempDir(), read(t, "..", "docs", "benchmarks.md")
	if err := write(docs, "benchmarks.md", page); err != nil {
		t.Fatal(err)
	}
	if err := (&publishCommand{Results: filepath.Join(run.Out, "results.json"), Docs: docs}).Run(); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(read(t, docs, "benchmarks.md"), results.Machine) {
		t.Error("the published page does not describe this run")
	}
	for _, table := range results.Tables {
		if !strings.Contains(page, "<!-- bench:"+table.ID+" -->") {
			t.Errorf("docs/benchmarks.md has no place for the table %s", table.ID)
		}
	}
	if svg := read(t, docs, "benchmark.svg"); strings.Count(svg, `class="title"`) != 6 || strings.Contains(svg, "NaN") {
		t.Errorf("the chart lacks a panel or a figure:\n%s", svg)
	}
}

func TestPeakCountsOverlapsButNotSuccession(t *testing.T) {
	between := func(start, end int64) span { return span{time.Unix(start, 0), time.Unix(end, 0)} }
	if got := peak([]span{between(4, 6), between(0, 9), between(1, 4), between(5, 7), between(9, 10)}); got != 3 {
		t.Errorf("the peak is %d, want 3", got)
	}
}

func TestInterleavingStartsEachRoundWithTheNext(t *testing.T) {
	if got := strings.Join(slices.Collect(interleaved(3, []string{"a", "b", "c"})), ""); got != "abcbcacab" {
		t.Errorf("the order is %s", got)
	}
}

func TestOnlyARivalWithNoStaleReadBeatsCorral(t *testing.T) {
	table := &report.Table{}
	for peer, figures := range map[string][3]float64{
		peers.Corral: {10, 1, 0}, peers.PollingLock: {5, 1, 1}, peers.Memcached: {9, 1, 0}, peers.CacheAside: {10, 8, 0},
	} {
		for i, column := range []report.Column{queriesColumn, connectionsColumn, staleColumn} {
			table.Set(peer, column, figures[i])
		}
	}
	got := beaten(map[string]*report.Table{cold: table}, peers.Corral, goRivals)
	if want := []string{"cold: memcached leases, 9 origin queries to 10"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
