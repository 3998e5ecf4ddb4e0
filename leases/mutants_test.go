//go:build mutants

package leases_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Each mutant removes one rule from the source, and names the check that must notice.
var mutants = []struct{ name, file, from, to, check string }{
	{"rule 1, tokens name one record's lease", "internal/record/token.go", "r.Lease != nil && r.TokenOf(r.Lease) == t", "r.Lease != nil && r.Lease.Number == t.number", "P1"},
	{"rule 2, invalidation raises the hard fence", "internal/record/write.go", "} else {\n\t\tr.HardFence = r.Newest", "} else {\n\t\tr.HardFence = r.Filled", "P2"},
	{"rule 2, invalidation raises the soft fence", "internal/record/write.go", "r.SoftFence = r.Newest", "r.SoftFence = r.Filled", "P2"},
	{"rule 2, invalidation leaves the lease", "internal/record/write.go", "r.PassUntil = 0", "r.Lease = nil", "P1"},
	{"rule 2, invalidation leaves the back-off", "internal/record/write.go", "r.PassUntil = 0", "r.Backoff = nil", "P5"},
	{"rule 3, a late fill is taken", "internal/record/lease.go", "t.number > r.Filled:", "t.number > r.Filled && m.Now < f.Ended.LiveUntil:", "P4"},
	{"rule 3, a fill is numbered by its lease", "internal/record/lease.go", "r.setValue(t.number,", "r.setValue(r.Newest,", "P2"},
	{"rule 4, waiters take a fenced value", "internal/record/acquire.go", "r.Incarnation != w.first.incarnation || r.Filled > w.first.newest", "false", "P3"},
	{"rule 4, only one granted after they came", "internal/record/acquire.go", "r.Filled > w.first.newest", "r.Value.Version != w.first.version", "P2"},
	{"rule 5, the ledger is noted at the grant", "internal/record/lease.go", "f.Ended.Stamp, m)", "m.stamp(), m)", "P2"},
	{"rule 5, a lost ledger validates nothing", "internal/record/judge.go", "ledger.Incarnation == 0 || value.Stamp.GetIncarnation() != ledger.Incarnation || ", "", "P2"},
	{"rule 5, trimming raises a floor", "internal/record/judge.go", " || counter < ledger.Floor", "", "P2"},
	{"rule 6, Put fences earlier leases", "internal/record/write.go", "r.HardFence = r.Newest\n\tr.Newest++\n\tr.setValue(r.Newest,", "r.Newest++\n\tr.setValue(r.Filled+1,", "P2"},
	{"rule 6, Put leaves the lease", "internal/record/write.go", "r.Newest++\n", "r.Newest++\n\tr.Lease = nil\n", "P1"},
	{"rule 7, all reaches every record", "invalidate.go", "err == nil && request.All", "false", "P2"},
	{"a permit is fenced by its number", "internal/record/acquire.go", "r.lapse(lease)\n", "lease.Number = 1 << 40\n\tr.lapse(lease)\n", "P2"},
	{"a permit leaves the lease", "internal/record/acquire.go", "r.lapse(lease)\n", "r.lapse(lease)\n\tr.Lease = nil\n", "P1"},
	{"a dead holder's lease is freed", "hold.go", "h.id, holderGone", "0, holderGone", "P4"},
	{"a hold renews its lease", "internal/record/lease.go", "min(n.End, m.Now+int64(lease.TtlMs))", "lease.GrantedAt + int64(lease.TtlMs)", "P1"},
	{"pools have a limit", "slots.go", "taken, used, err := a.store.TakeSlot(", "pool.limit++\n\ttaken, used, err := a.store.TakeSlot(", "pool"},
	{"keys settle", "internal/record/provisional.go", "grantedAt < r.SettleUntil", "false", "settle"},
	{"tags settle", "internal/record/provisional.go", "SettleUntil; grantedAt < end", "SettleUntil; grantedAt < 0", "settle"},
	{"a guessed record proves nothing without a swap", "commit.go", "case d.guessed &&", "case false &&", "P4"},
	{"a hold renews what it adopted", "internal/record/lease.go", "lease.Hold < FirstHold && lease.Adopter == n.Hold", "false", "P1"},
	{"a dead holder's adopted lease is freed", "internal/record/lease.go", "lease.Hold == NeverHeld && lease.Adopter == hold", "false", "P4"},
	{"a put is pushed", "put.go", "n.outdated(u.key)", "n.woken(u.key)", "P6"},
	{"an increment's retry is pushed", "internal/record/write.go", "receipt.Answer, true, nil", "receipt.Answer, false, nil", "P6"},
	{"a counter's start is pushed", "internal/record/write.go", "!r.Value.GetCounter()", "r.Value != nil && !r.Value.Counter", "P6"},
	{"a new subscription resets", "../internal/events/hub.go", "h.returned = 0\n\t\th.resync(waiters)", "h.returned = 0", "P6"},
	{"a fenced value is not restamped", "internal/record/restamp.go", "tagFence(value, m.Ledger) == unfenced && r.judge(m).period != refresh.Gone", "refresh.Gone == 0", "P2"},
	{"retries count once", "internal/record/receipts.go", "receipt.Request == digest", "receipt.Request == digest+1", "increment"},
	{"parts 1, an invalidated entry has not merely expired", "internal/record/provisional.go", " && s.fence == unfenced", "", "P8"},
	{"parts 1, an entry tells its provisional end", "internal/record/judge.go", "timeTo(s.provisional, now)", "nil", "P8"},
	{"parts 1, a fill tells its provisional end", "internal/record/lease.go", "timeTo(end, m.Now)", "nil", "P8"},
	{"parts 3, a fill's provisional end is stored", "internal/record/lease.go", "request.ProvisionalMs != nil", "false", "P8"},
	{"parts 5, a cycle is searched for", "wait.go", "len(a.holding) > 0", "false", "cycle"},
	{"parts 5, a long wait is no cycle", "wait_graph.go", "return !blocked[lease]", "return false", "cycle"},
	// Only clients carry these rules, so they are removed from the simulation's model of one.
	{"parts 2, a value with an invalidated part is not filled", "sim_parts_test.go", "ok && !l.spoiled", "ok", "P8"},
	{"parts 3, tags are inherited", "sim_parts_test.go", "append(l.tags, part.tags...)", "append(l.tags, part.tags[0])", "P8"},
	{"parts 3, a part of another namespace caps its value", "sim_parts_test.go", "min(l.provisional, part.freshUntil)", "min(l.provisional)", "P8"},
	{"parts 4, a value ends with its parts on request", "sim_parts_test.go", "min(l.freshUntil, part.freshUntil)", "never", "P8"},
}

func TestTheSimulationCatchesARemovedRule(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			source, err := os.ReadFile(m.file)
			if err != nil || strings.Count(string(source), m.from) != 1 {
				t.Fatalf("%s must contain %q once: %v", m.file, m.from, err)
			}
			mutated, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{m.file: mutated}})
			for file, content := range map[string][]byte{mutated: []byte(strings.Replace(string(source), m.from, m.to, 1)), overlay: replace} {
				if err := os.WriteFile(file, content, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-vet=off", "-ldflags=-s -w", "-run", "TestSimulation", ".", "-until", m.check).CombinedOutput()
			if err == nil || !strings.Contains(string(output), "  "+m.check) {
				t.Errorf("the simulation did not report %s:\n%s", m.check, output)
			}
		})
	}
}
