//go:build slow

package faults_test

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

// outcome is what users saw of an episode.
type outcome struct {
	// Recovery is counted from from, to the last trouble that ended before until.
	from, until instant
	// The fault was in place from struck to healed.
	struck, healed instant

	fallbacks, busy, failedWrites, extraRebuilds, undoneWrites int
	oldestCopy, recovery                                       time.Duration
	starved                                                    bool
	// These are by language.
	direct  map[string]int
	longest map[string]time.Duration
}

func (o outcome) measure(h *history) outcome {
	o.starved = h.under(starved, 0, never)
	o.direct, o.longest = map[string]int{}, map[string]time.Duration{}
	for _, host := range hosts {
		o.direct[languageOf(host)] += h.directHitsOf(host, o.struck, o.healed)
	}
	for _, op := range h.where(func(op *operation) bool { return op.MaxHold == 0 }) {
		if op.amiss() && op.answer < o.until {
			o.recovery = max(o.recovery, op.answer-o.from)
		}
		switch {
		case withoutLease(op.Source):
			o.fallbacks++
		case op.Failure == busy:
			o.busy++
		case op.Failure != "" && op.isWrite():
			o.failedWrites++
		}
		if language := languageOf(op.host); op.Do == fetch {
			o.longest[language] = max(o.longest[language], op.answer-op.call)
		}
	}
	for _, key := range fetchedKeys {
		var busyUntil instant
		for _, l := range h.rebuilds(key) {
			if l.start < busyUntil {
				o.extraRebuilds++
			}
			if l.of.MaxHold == 0 {
				busyUntil = max(busyUntil, l.end)
			}
		}
	}
	undone := map[*operation]bool{}
	h.overtaking(func(read, write *operation) {
		if read.Source == corral.SourceL1 {
			o.oldestCopy = max(o.oldestCopy, read.call-write.answer)
		} else {
			undone[write] = true
		}
	})
	o.undoneWrites = len(undone)
	return o
}

func (o outcome) seen() string {
	var seen []string
	for _, count := range []struct {
		n    int
		what string
	}{
		{o.fallbacks, "fetches fall back"}, {o.busy, "fetches are busy"}, {o.failedWrites, "writes fail"},
		{o.extraRebuilds, "rebuilds overlap"}, {o.undoneWrites, "writes are undone"},
	} {
		if count.n > 0 {
			seen = append(seen, fmt.Sprintf("%s (%d)", count.what, count.n))
		}
	}
	return cmp.Or(strings.Join(seen, ", "), "no error")
}

type row struct{ store, text string }

// report collects the table of docs/faults.md.
type report struct {
	mu   sync.Mutex
	rows []row
}

var outcomes report

func (r *report) add(store string, f fault, o outcome) {
	recovery := "at once"
	if o.recovery > 0 {
		recovery = fmt.Sprintf("%.1f s after it %s", o.recovery.Seconds(), map[bool]string{true: "begins", false: "ends"}[f.survived])
	}
	if o.starved {
		recovery += " (overloaded machine)"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.rows = append(r.rows, row{store, fmt.Sprintf("| %s | %s | %s | %.1f s, %.1f s, %.1f s | %.2f s | %d, %d, %d | %s |\n",
		f.name, store, o.seen(), o.longest[goHost].Seconds(), o.longest[phpHost].Seconds(), o.longest[nodeHost].Seconds(),
		o.oldestCopy.Seconds(), o.direct[goHost], o.direct[phpHost], o.direct[nodeHost], recovery)})
}

func (r *report) table() string {
	if len(r.rows) == 0 {
		return ""
	}
	slices.SortStableFunc(r.rows, func(a, b row) int { return cmp.Compare(b.store, a.store) })
	table := "\n| Fault | Store | What users see | Slowest fetch: Go, PHP, Node | Oldest L1 copy | Direct hits meanwhile: Go, PHP, Node | Recovered |\n|---|---|---|---|---|---|---|\n"
	for _, row := range r.rows {
		table += row.text
	}
	if load, err := os.ReadFile("/proc/loadavg"); err == nil {
		table += fmt.Sprintf("\nLoad average over 1, 5 and 15 minutes: %s\n", strings.Join(strings.Fields(string(load))[:3], ", "))
	}
	return table
}

// save writes the history to a file that outlives the test, and returns its name.
func (e *episode) save() string {
	file, err := os.CreateTemp("", "corral-history-*.txt")
	need(e.t, err)
	defer file.Close()
	for _, w := range e.windows {
		fmt.Fprintf(file, "limits %b in [%v, %v]\n", w.limits, w.begin, w.end)
	}
	fmt.Fprint(file, lines(e.operations), lines(e.loads))
	return file.Name()
}
