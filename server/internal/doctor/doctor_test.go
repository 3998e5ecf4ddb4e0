package doctor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/server/internal/doctor"
)

func TestOnlyWhatIsPastItsThresholdIsAWarningOrWorse(t *testing.T) {
	n := func(number int64) *int64 { return &number }
	for _, test := range []struct {
		node      store.Node
		roundTrip time.Duration
		want      []string
	}{
		{node: store.Node{UsedBytes: n(70), MaxBytes: n(100), EvictedKeys: n(5), ClockAhead: new(time.Second), Cluster: true}},
		{node: store.Node{UsedBytes: n(71), MaxBytes: n(100), EvictedKeys: n(5)}, want: []string{"memory SEVERITY_WARNING", "evicted-keys SEVERITY_WARNING"}},
		{node: store.Node{EvictionPolicy: "allkeys-random"}, want: []string{"eviction-policy SEVERITY_WARNING"}},
		{node: store.Node{ClockAhead: new(-2 * time.Second)}, want: []string{"clock SEVERITY_WARNING"}},
		{node: store.Node{Cluster: true, ClusterState: "fail"}, want: []string{"cluster SEVERITY_PROBLEM"}},
		{node: store.Node{Cluster: true, RequiresFullCoverage: new(true)}, want: []string{"full-coverage SEVERITY_WARNING"}},
		{roundTrip: time.Second, want: []string{"events SEVERITY_WARNING"}},
	} {
		var got []string
		test.node.Identifies = true
		for _, f := range doctor.Examine(doctor.Facts{Report: store.Report{Nodes: []store.Node{test.node}}, RoundTrip: test.roundTrip}, everything) {
			if f.Severity >= corralv1.Severity_SEVERITY_WARNING {
				got = append(got, fmt.Sprint(f.Check, " ", f.Severity))
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("got %v, want %v", got, test.want)
		}
	}
}

func TestAnOutboxIsJudgedByItsOldestRow(t *testing.T) {
	for age, want := range map[time.Duration]string{0: "OK", 10 * time.Second: "OK", 11 * time.Second: "WARNING", 61 * time.Second: "PROBLEM"} {
		if got := findings(doctor.Facts{Outboxes: []outbox.State{{Known: true, Oldest: age}}}, "outbox"); !strings.HasPrefix(got, want) {
			t.Errorf("at %v: got %s, want %s", age, got, want)
		}
	}
}

func everything(string) bool { return true }

// findings has a line for each finding of one check.
func findings(facts doctor.Facts, check string) (lines string) {
	for _, f := range doctor.Examine(facts, func(namespace string) bool { return namespace != "hidden" }) {
		if f.Check == check {
			lines += fmt.Sprintf("%s %s | %s\n", strings.TrimPrefix(f.Severity.String(), "SEVERITY_"), f.Summary, f.Advice)
		}
	}
	return lines
}

func TestPersistenceIsAWarningOnlyWhereARestartCouldReviveValues(t *testing.T) {
	on, off := new(true), new(false)
	for _, test := range []struct {
		node    store.Node
		trusted bool
		want    string
	}{
		{store.Node{Identifies: true, AppendOnly: off, SavesSnapshots: off}, false, "OK snapshots and the append-only file are off"},
		{store.Node{Identifies: true, AppendOnly: off}, false, "OK there is no append-only file"},
		{store.Node{Identifies: true, AppendOnly: on, SavesSnapshots: on}, false, "NOTE snapshots are on, and the append-only file is on"},
		{store.Node{Identifies: true, AppendOnly: off, SavesSnapshots: off, HasSnapshot: true}, false, "NOTE a snapshot has been written"},
		{store.Node{Identifies: true, AppendOnly: off}, true, "WARNING with --trust-snapshots"},
		{store.Node{Identifies: true, AppendOnly: off, SavesSnapshots: off}, true, "NOTE --trust-snapshots keeps nothing"},
		{store.Node{}, false, "WARNING Valkey hides its run id"},
		{store.Node{AppendOnly: off, SavesSnapshots: off}, false, "NOTE Valkey hides its run id"},
	} {
		facts := doctor.Facts{Report: store.Report{Nodes: []store.Node{test.node}, TrustSnapshots: test.trusted}}
		if got := findings(facts, "persistence"); !strings.HasPrefix(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}

func TestALedgerIsJudgedByHowFastItTurnsOver(t *testing.T) {
	now := time.Now()
	full := func(age time.Duration) store.LedgerReport {
		return store.LedgerReport{Marks: 10, Limit: 10, Full: true, Floor: now.Add(-age)}
	}
	for want, ledger := range map[string]store.LedgerReport{
		"OK the tag ledger of n has 9 of 10 marks":                               {Marks: 9, Limit: 10, Floor: now},
		"NOTE the tag ledger of n is full (10 of 10 marks) and turns over in 1h": full(time.Hour),
		"in 10m0s: a tagged value that nobody reads for 5m0s":                    full(10 * time.Minute),
		"WARNING the tag ledger of n is full (10 of 10 marks) and turns":         full(59 * time.Minute),
		"so for 1m0s one applies to every tagged value":                          full(-time.Minute),
		"| Raise --max-memory":                                                   {Marks: 3, Limit: 10, Full: true, Floor: now},
		"PROBLEM the tag ledger of n is damaged: bent":                           {Damage: "bent"},
		"DEL 'its-key'": {Damage: "bent", Name: "its-key"},
	} {
		if got := findings(doctor.Facts{Now: now, Ledgers: map[string]store.LedgerReport{"n": ledger}}, "ledger"); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFindingsNameOnlyTheNamespacesThatTheCallerMaySee(t *testing.T) {
	facts := doctor.Facts{
		Away:    []store.Shard{{Ledgers: []string{"hidden", "shown"}}},
		Ledgers: map[string]store.LedgerReport{"hidden": {Damage: "bent"}, "shown": {Marks: 2}, "empty": {}},
	}
	if got := findings(facts, "shard") + findings(facts, "ledger"); strings.Contains(got, "hidden") || strings.Count(got, "ledger of shown") != 2 {
		t.Error(got)
	}
}
