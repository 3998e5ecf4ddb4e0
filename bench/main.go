// Command bench measures Corral beside its peers. docs/benchmarks.md explains it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/corral-cache/corral/bench/internal/report"
	"github.com/corral-cache/corral/internal/testbed"
)

// part is a measurement that can be run alone.
type part struct {
	name string
	run  func(*bench)
}

var parts = []part{
	{"hits", (*bench).measureHits},
	{"direct", (*bench).measureDirectReads},
	{"steady-cpu", (*bench).measureSteadyCPU},
	{"cpu", (*bench).measureCPU},
	{"rebuilds", (*bench).measureRebuilds},
	{"nesting", (*bench).measureNesting},
	{"memory", (*bench).measureMemory},
	{"wake", (*bench).measureWake},
	{"drop", (*bench).measureDrop},
	{"pool", (*bench).measurePool},
	{"outbox", (*bench).measureOutbox},
	{"node", (*bench).measureNode},
	{"scenarios", (*bench).runGoScenarios},
	{"php-hits", (*bench).measurePHPHits},
	{"php-scenarios", (*bench).runPHPScenarios},
	{"next", (*bench).measureNext},
}

type commands struct {
	Run     runCommand     `cmd:"" default:"withargs" help:"Measure, and write results.md, results.json and benchmark.svg."`
	Publish publishCommand `cmd:"" help:"Put a full run's figures into docs/benchmarks.md and docs/benchmark.svg."`
	Hold    holdCommand    `cmd:"" hidden:""`
	Watch   watchCommand   `cmd:"" hidden:""`
	Empty   emptyCommand   `cmd:"" hidden:""`
}

func main() {
	ctx := kong.Parse(&commands{}, kong.Name("bench"),
		kong.Vars{"parts": strings.Join(partNames(), ","), "scenarios": strings.Join(scenarioIDs(), ",")})
	ctx.FatalIfErrorf(ctx.Run())
}

func partNames() (names []string) {
	for _, p := range parts {
		names = append(names, p.name)
	}
	return names
}

type runCommand struct {
	Parts     []string `default:"${parts}" enum:"${parts}" help:"The parts to run."`
	Scenarios []string `default:"${scenarios}" enum:"${scenarios}" help:"What the two parts with scenarios run."`
	Quick     bool     `help:"Use tiny sizes, whose figures mean nothing."`
	Out       string   `default:"dist/bench" help:"The directory for the results."`
}

func (c *runCommand) Run() error {
	if err := os.MkdirAll(c.Out, 0o750); err != nil {
		return err
	}
	results := &report.Report{}
	machine := watchMachine()
	var failures error
	for _, p := range parts {
		if !slices.Contains(c.Parts, p.name) {
			continue
		}
		start := time.Now()
		// Each part has servers of its own, so that none idles beside the next.
		err := testbed.Run(func(tb testbed.TB) {
			p.run(&bench{TB: tb, report: results, machine: machine, quick: c.Quick, scenarios: c.Scenarios})
		})
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", p.name, err))
		}
		log.Printf("%s took %v", p.name, time.Since(start).Round(time.Second))
		// A run that is interrupted keeps the parts that it finished.
		results.Machine = machine.String()
		failures = errors.Join(failures, c.save(results))
	}
	fmt.Print(results.Markdown())
	return failures
}

func (c *runCommand) save(results *report.Report) error {
	encoded, err := json.MarshalIndent(results, "", "  ")
	return errors.Join(err,
		write(c.Out, "results.json", string(encoded)+"\n"),
		write(c.Out, "results.md", results.Markdown()),
		write(c.Out, "benchmark.svg", chart(results)))
}

type publishCommand struct {
	Results string `arg:"" optional:"" default:"dist/bench/results.json"`
	Docs    string `default:"docs" help:"The directory of the page and the chart."`
}

func (c *publishCommand) Run() error {
	encoded, err := os.ReadFile(c.Results)
	if err != nil {
		return err
	}
	var results report.Report
	if err := json.Unmarshal(encoded, &results); err != nil {
		return fmt.Errorf("%s: %w", c.Results, err)
	}
	old, err := os.ReadFile(filepath.Join(c.Docs, "benchmarks.md"))
	if err != nil {
		return err
	}
	page, err := results.Splice(string(old))
	if err != nil {
		return err
	}
	return errors.Join(write(c.Docs, "benchmarks.md", page), write(c.Docs, "benchmark.svg", chart(&results)))
}

func write(dir, name, content string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644) //nolint:gosec // Results are public, and go where they were asked to.
}
