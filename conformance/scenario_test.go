package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type scenario struct {
	// name is the file's base name, a slash, and the title.
	name  string
	steps []step
}

// A step is one line: "ACTOR VERB key=value key, option argument, option".
type step struct {
	// where is the line's file, number and text.
	where       string
	actor, verb string
	keys        []string
	values      map[string]string
	options     map[string]string
}

func scenariosWhere(t *testing.T, wanted func(scenario) bool) (all []scenario) {
	t.Helper()
	files, err := filepath.Glob("scenarios/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("found no scenarios: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		scenarios, err := parseScenarios(file, string(text))
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, scenarios...)
	}
	return slices.DeleteFunc(all, func(s scenario) bool { return !wanted(s) })
}

func parseScenarios(file, text string) (scenarios []scenario, err error) {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if title, ok := strings.CutPrefix(line, "== "); ok {
			scenarios = append(scenarios, scenario{name: strings.TrimSuffix(filepath.Base(file), ".txt") + "/" + title})
			continue
		}
		if line == "" || line[0] == '#' {
			continue
		}
		s, ok := parseStep(line)
		s.where = fmt.Sprintf("%s:%d: %s", file, i+1, line)
		if !ok || len(scenarios) == 0 {
			return nil, fmt.Errorf(`%s: want "== title", or after one "ACTOR VERB keys, options" with no repeats`, s.where)
		}
		last := &scenarios[len(scenarios)-1]
		last.steps = append(last.steps, s)
	}
	if i := slices.IndexFunc(scenarios, func(s scenario) bool { return len(s.steps) == 0 }); i >= 0 {
		return nil, fmt.Errorf("%s has no steps", scenarios[i].name)
	}
	return scenarios, nil
}

func parseStep(line string) (s step, ok bool) {
	clauses := strings.Split(line, ",")
	words := strings.Fields(clauses[0])
	if len(words) < 2 {
		return s, false
	}
	s = step{actor: words[0], verb: words[1], keys: []string{}, values: map[string]string{}, options: map[string]string{}}
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		s.keys, s.values[key] = append(s.keys, key), value
	}
	for _, clause := range clauses[1:] {
		name, argument, _ := strings.Cut(strings.TrimSpace(clause), " ")
		s.options[name] = argument
	}
	return s, len(s.values) == len(s.keys) && len(s.options) == len(clauses)-1
}

func (s scenario) has(matches func(step) bool) bool { return slices.ContainsFunc(s.steps, matches) }

func (s scenario) needsCluster() bool { return s.steps[0].verb == "misses" }

func (s scenario) readsDirectly() bool { return strings.Contains(s.name, "direct/") }

func FuzzParseScenarios(f *testing.F) {
	f.Add("# note\n== title\nalice gets a=1 b, from hit stale, stored\n")
	f.Add("alice fetches k\n== \n== empty\n,")
	f.Fuzz(func(t *testing.T, text string) {
		scenarios, _ := parseScenarios("f.txt", text)
		for _, parsed := range scenarios {
			if len(parsed.steps) == 0 || parsed.has(func(s step) bool { return s.verb == "" || !strings.Contains(s.where, s.actor) }) {
				t.Errorf("accepted %+v", parsed)
			}
		}
	})
}
