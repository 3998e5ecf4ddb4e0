package server_test

import (
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

func TestGetStaleDatesTheLastInvalidationOfTags(t *testing.T) {
	t.Parallel()
	cache := corralv1.NewCacheServiceClient(dialPlain(t, servertest.Start(t)))
	history := func(tags ...string) *corralv1.TagHistory {
		return succeed(cache.GetStale(t.Context(), &corralv1.GetStaleRequest{Key: "k", HistoryOfTags: tags})).History
	}
	if got := history("hard"); got == nil || got.Ledger != "" || history() != nil {
		t.Fatalf("with no ledger: got %v, and %v for no tags", got, history())
	}

	const pause = 50 * time.Millisecond
	began := time.Now()
	succeed(cache.Invalidate(t.Context(), &corralv1.InvalidateRequest{Tags: []string{"hard"}}))
	succeed(cache.Invalidate(t.Context(), &corralv1.InvalidateRequest{Tags: []string{"soft"}, Soft: true}))
	succeed(cache.Invalidate(t.Context(), &corralv1.InvalidateRequest{Tags: []string{"settling"}, SettleMs: 600_000}))
	time.Sleep(pause)

	got := history("other", "soft", "hard")
	for _, ms := range []uint64{got.GetSoftAgoMs(), got.GetHardAgoMs()} {
		if ago := time.Duration(ms) * time.Millisecond; ago < pause/2 || ago > time.Since(began)+pause {
			t.Errorf("got %v after %v", got, time.Since(began))
		}
	}
	if got := history("other"); got.Ledger == "" || got.SoftAgoMs != nil || got.HardAgoMs != nil {
		t.Errorf("a tag that was never invalidated has %v", got)
	}
	if got := history("soft"); got.HardAgoMs != nil {
		t.Errorf("a soft invalidation gave %v", got)
	}
	if got := history("settling"); got.SoftAgoMs == nil || *got.SoftAgoMs != 0 {
		t.Errorf("a tag that is settling has %v", got)
	}
	wantCode(t, "an empty tag", errOf(cache.GetStale(t.Context(), &corralv1.GetStaleRequest{Key: "k", HistoryOfTags: []string{""}})), codes.InvalidArgument)
}
