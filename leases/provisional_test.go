package leases_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/leases/internal/record"
)

const noEnd = -1

func (f *fleet) endsIn(what string, got *uint64, want int) {
	f.Helper()
	ms := noEnd
	if got != nil {
		ms = int(*got)
	}
	if ms != want {
		f.Errorf("%s: provisional for %d ms, want %d", what, ms, want)
	}
}

// stands checks the entry of the key "k".
func (f *fleet) stands(when string, expired bool, provisionalMs int) {
	f.Helper()
	entry := f.get("k")
	if entry == nil || entry.Expired != expired {
		f.Fatalf("%s: got %v, want an entry with expired %v", when, entry, expired)
	}
	f.endsIn(when, entry.ProvisionalMs, provisionalMs)
}

// build fills "k" with a number that has the tag "t".
func (f *fleet) build(token string, ttlMs uint64, provisionalMs *uint64) *corralv1.FillResponse {
	f.Helper()
	return one(f, f.a.Fill(f.Context(), namespace, []*corralv1.FillRequest{{
		Key: "k", LeaseToken: token, Value: []byte("1"), Tags: []string{"t"}, ProvisionalMs: provisionalMs,
		Policy: &policy{TtlMs: ttlMs, StaleMs: 60_000, Jitter: new(0.0)},
	}}))
}

func (f *fleet) invalidateTags(tags ...string) {
	f.Helper()
	for _, tag := range tags {
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{tag}})
	}
}

// provisionally runs a test for each way in which a rebuild of "k" comes to end in 300 ms.
// The test gets what the Fill must send.
func provisionally(t *testing.T, run func(f *fleet, provisionalMs *uint64)) {
	t.Helper()
	for name, cause := range map[string]func(*fleet) *uint64{
		"parts": func(*fleet) *uint64 { return new(uint64(300)) },
		"key": func(f *fleet) *uint64 {
			f.invalidate(&corralv1.InvalidateRequest{Keys: []string{"k"}, SettleMs: 300})
			return nil
		},
		"tag": func(f *fleet) *uint64 {
			f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"t"}, SettleMs: 300})
			return nil
		},
		"floor": func(f *fleet) *uint64 {
			f.shrinkLedger(1)
			f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"x", "y"}, SettleMs: 300})
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) { scenario(t, func(f *fleet) { run(f, cause(f)) }) })
	}
}

func (f *fleet) shrinkLedger(marks int) {
	f.Close()
	f.Store = memory.New(memory.Options{LedgerSize: marks})
}

func TestOnlyTimeMakesAnEntryExpired(t *testing.T) {
	for _, request := range []*corralv1.InvalidateRequest{{Keys: []string{"k"}, Soft: true}, {Tags: []string{"t"}, Soft: true}} {
		scenario(t, func(f *fleet) {
			f.endsIn("the fill", f.fill("k", f.lease("k"), "v", isStored, "t").ProvisionalMs, noEnd)
			f.stands("fresh", false, noEnd)
			time.Sleep(time.Second)
			f.stands("stale", true, noEnd)
			time.Sleep(time.Second)
			f.stands("stale if error", true, noEnd)
			f.invalidate(request)
			f.stands("invalidated", false, noEnd)
		})
	}
}

func TestAProvisionalValueCountsAsInvalidatedFromItsEnd(t *testing.T) {
	provisionally(t, func(f *fleet, provisionalMs *uint64) {
		token := f.lease("k")
		for range 2 {
			if filled := f.build(token, 1000, provisionalMs); filled.FreshForMs != 300 || filled.GetProvisionalMs() != 300 {
				f.Errorf("filled as %v", filled)
			}
		}
		time.Sleep(100 * time.Millisecond)
		f.stands("fresh", false, 200)
		time.Sleep(200 * time.Millisecond)
		f.stands("at its end", false, 0)
	})
}

func TestAValueThatExpiresBeforeItsProvisionalEndIsExpiredOnlyUntilThen(t *testing.T) {
	provisionally(t, func(f *fleet, provisionalMs *uint64) {
		f.build(f.lease("k"), 100, provisionalMs)
		time.Sleep(100 * time.Millisecond)
		f.stands("expired", true, 200)
		time.Sleep(time.Second)
		// This write drops the key's settle time from its record.
		f.release(&releaseRequest{Key: "k", LeaseToken: f.lease("k")})
		f.stands("after its end", false, 0)
	})
}

func TestAFillTellsItsProvisionalEndWhateverItsResult(t *testing.T) {
	for result, overtake := range map[corralv1.FillResult]func(*fleet){
		invalidated: func(f *fleet) { f.drop("k") },
		superseded:  func(f *fleet) { f.set("k", "newer") },
	} {
		provisionally(t, func(f *fleet, provisionalMs *uint64) {
			token := f.lease("k")
			overtake(f)
			for range 2 {
				if filled := f.build(token, 1000, provisionalMs); filled.Result != result || filled.GetProvisionalMs() != 300 {
					f.Errorf("filled as %v", filled)
				}
			}
		})
	}
}

func TestAValueThatIsHandedToAWaiterKeepsItsProvisionalEnd(t *testing.T) {
	provisionally(t, func(f *fleet, provisionalMs *uint64) {
		first := f.lease("k")
		waitToken := f.expect(&ask{Key: "k", WaitMs: noWait}, busy, "").WaitToken
		f.release(&releaseRequest{Key: "k", LeaseToken: first})
		second := f.lease("k")
		f.drop("k")
		f.build(second, 1000, provisionalMs)
		f.endsIn("the handover", f.expect(&ask{Key: "k", WaitToken: waitToken}, hit, "1").Entry.ProvisionalMs, 300)
	})
}

func TestAnIncrementKeepsAProvisionalEnd(t *testing.T) {
	provisionally(t, func(f *fleet, provisionalMs *uint64) {
		f.build(f.lease("k"), 1000, provisionalMs)
		if _, err := f.a.Increment(f.Context(), namespace, &corralv1.IncrementRequest{Key: "k", Delta: 1}); err != nil {
			f.Fatal(err)
		}
		f.stands("counted", false, 300)
		time.Sleep(300 * time.Millisecond)
		f.stands("at its end", false, 0)
	})
}

func TestAProvisionalEndOutlastsItsSettleMark(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.shrinkLedger(8)
		f.invalidate(&corralv1.InvalidateRequest{Tags: []string{"t"}, SettleMs: 300})
		f.build(f.lease("k"), 100, nil)
		time.Sleep(time.Second)
		for _, tag := range "abcdefghijklmnop" {
			f.invalidateTags(string(tag))
			f.stands("while the ledger turns over", false, 0)
			synctest.Wait()
		}
		if ledger, _ := f.ReadLedger(f.Context(), namespace, []string{"t"}); ledger.Marks["t"].SettleUntil != 0 {
			f.Error("the mark is still there")
		}
	})
}

func TestAPassTellsHowLongItsKeySettles(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.invalidate(&corralv1.InvalidateRequest{Keys: []string{"k"}, SettleMs: 300})
		f.endsIn("a pass", f.expect(&ask{Key: "k", Insist: true}, pass, "").ProvisionalMs, 300)
		f.endsIn("a permit", f.expect(&ask{Key: "k", Insist: true, FillPasses: true}, pass, "").ProvisionalMs, 300)
		time.Sleep(300 * time.Millisecond)
		f.endsIn("a later pass", f.expect(&ask{Key: "k", Insist: true}, pass, "").ProvisionalMs, noEnd)
	})
}

func TestAValueOfTheFirstReleaseIsNeverMerelyExpired(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.invalidate(&corralv1.InvalidateRequest{Keys: []string{"k"}, SettleMs: 300})
		f.build(f.lease("k"), 100, nil)
		loaded := f.stored("k")
		r, _ := record.Decode(loaded)
		r.Value.ProvisionalUntil = nil
		meta, _ := r.Marshal()
		f.Swap(f.Context(), namespace, []store.Swap{{Key: "k", Revision: loaded.Revision, Meta: meta, TTL: time.Hour}})
		f.stands("fresh", false, 300)
		time.Sleep(100 * time.Millisecond)
		f.stands("stale", false, 200)
	})
}

func TestInspectShowsInheritedTagsAndAProvisionalEnd(t *testing.T) {
	scenario(t, func(f *fleet) {
		one(f, f.a.Fill(f.Context(), namespace, []*corralv1.FillRequest{{
			Key: "k", LeaseToken: f.lease("k"), Policy: periods(), Tags: []string{"own", "a", "b"}, InheritedTags: 2, ProvisionalMs: new(uint64(300)),
		}}))
		found, _, err := f.a.Inspect(f.Context(), namespace, "k")
		if err != nil || len(found.Value.Tags) != 3 || !slices.Equal(found.Value.InheritedTags, []string{"a", "b"}) {
			f.Fatalf("got %v, %v", found, err)
		}
		f.endsIn("inspected", found.Value.ProvisionalMs, 300)
	})
}
