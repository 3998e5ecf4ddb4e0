package hotkeys_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/leases"
	"github.com/corral-cache/corral/server/internal/hotkeys"
)

func every(string) bool { return true }

func rebuild(table *hotkeys.Table, key string, why leases.Why, ms uint64) {
	table.Missed("n", key, hotkeys.Miss{First: true, Why: &why})
	ended := leases.Rebuild{Key: key, FreshForMs: 60_000}
	ended.TookMs, ended.AddsMs = ms, ms
	table.Rebuilt("n", ended)
}

func TestACostlyKeySurvivesAFloodOfOthersInBoundedMemory(t *testing.T) {
	table, absent := hotkeys.New(time.Now), leases.Why{Reason: leases.Absent}
	for i := range 100_000 {
		table.Hits("n", "hit"+strconv.Itoa(i), 1, nil)
		rebuild(table, strconv.Itoa(i), absent, 5)
		if i%50 == 0 {
			rebuild(table, "often", absent, 10)
		}
		if i%5000 == 0 {
			rebuild(table, "slow", absent, 2000)
		}
	}
	keys, _ := table.Top(1<<30, every)
	if len(keys) > hotkeys.Capacity || keys[0].Key != "slow" || keys[0].Misses != 20 || keys[1].Key != "often" || keys[1].Misses != 2000 {
		t.Errorf("%d keys, first %v", len(keys), keys[:2])
	}
}

func TestCountsLastForTwoGenerations(t *testing.T) {
	table := hotkeys.New(time.Now)
	for _, want := range []uint64{1, 2, 2} {
		table.Hits("n", "k", 1, nil)
		if keys, _ := table.Top(5, every); len(keys) != 1 || keys[0].Hits != want {
			t.Errorf("got %v, want %d hits", keys, want)
		}
		table.Rotate()
	}
}

func TestARebuildThatComesBeforeItsEventIsStillPutDownToTheSender(t *testing.T) {
	now := time.UnixMilli(1_000_000)
	table := hotkeys.New(func() time.Time { return now })
	for _, by := range []string{"web", "outbox", "outbox"} {
		now = now.Add(time.Second)
		rebuild(table, "k", leases.Why{Reason: leases.Invalidated, Scope: "tag", Tag: "t", MarkedAt: now.UnixMilli()}, 1)
		table.Heard(&stored.Event{Namespace: "n", Tags: []string{"t"}, By: by, BeganAt: now.UnixMilli()})
	}
	// A server of the first release names no sender, and the last one that was named must not be blamed.
	now = now.Add(time.Second)
	rebuild(table, "k", leases.Why{Reason: leases.Invalidated, Scope: "tag", Tag: "t", MarkedAt: now.UnixMilli()}, 1)
	table.Heard(&stored.Event{Namespace: "n", Tags: []string{"t"}})

	keys, _ := table.Top(1, every)
	var got string
	for _, why := range keys[0].Why {
		got += fmt.Sprintf("%q %d ", why.By, why.Count)
	}
	if want := `"outbox" 2 "" 1 "web" 1 `; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAKeysCausesAreBoundedAndAddUp(t *testing.T) {
	table := hotkeys.New(time.Now)
	for i := range 100 {
		rebuild(table, "k", leases.Why{Reason: leases.Invalidated, Scope: "key", By: strconv.Itoa(i)}, 1)
	}
	keys, _ := table.Top(1, every)
	if why := keys[0].Why; len(why) != 9 || why[0].Count != 92 || why[0].Reason != "invalidated" || why[0].By != "" {
		t.Errorf("got %v", why)
	}
}

func BenchmarkRecordAHit(b *testing.B) {
	table, entry := hotkeys.New(time.Now), &corralv1.Entry{}
	for b.Loop() {
		table.Hits("default", "home:products:v3", 1, entry)
	}
}
