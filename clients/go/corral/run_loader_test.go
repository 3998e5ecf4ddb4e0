package corral_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
)

func TestALoaderRunsWithNoServer(t *testing.T) {
	t.Parallel()
	load := func(_ context.Context, items corral.ItemsBy[int]) (map[int]string, error) {
		items[1].Tag("b", "a")
		items[1].SetStaleIfError(time.Second)
		items[2].DoNotStore()
		return map[int]string{1: "one", 2: "two"}, nil
	}
	loaded, err := corral.RunBatchLoaderBy(t.Context(), lasting, []int{1, 2, 3}, func(id int) string { return fmt.Sprint(id) }, load)
	must(t, err)
	equal(t, "what was loaded", fmt.Sprint(loaded),
		"map[1:{one false [a b] true 1h0m0s 1h0m0s 1s} 2:{two false [] false 0s 0s 0s} 3:{ true [] true 30s 0s 0s}]")

	none, err := corral.RunBatchLoader[string](t.Context(), lasting, nil, nil)
	must(t, err)
	equal(t, "results for no keys", len(none), 0)
}

func TestRunLoaderReportsWhatACacheWouldRefuse(t *testing.T) {
	t.Parallel()
	run := func(policy corral.Policy, key string, load corral.Loader[string], opts ...corral.CacheOption) error {
		_, err := corral.RunLoader(t.Context(), policy, key, load, opts...)
		return err
	}
	wantError(t, run(lasting, "k", fails), errOrigin)
	wantMessage(t, run(corral.Policy{}, "k", returns("v")), "TTL")
	wantMessage(t, run(lasting, "", returns("v")), "a key is empty")
	wantMessage(t, run(lasting, "k", tagged("v", "")), "a tag is empty")
	wantMessage(t, run(lasting, "k", returns("\xff")), "loses data")
	must(t, run(lasting, "k", returns("\xff"), raw, corral.WithL1(corral.L1{})))
}

func TestRunLoaderShowsWhatPartsPassOn(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	loaded, err := corral.RunLoader(t.Context(), corral.Policy{TTL: 24 * time.Hour, EndWithParts: true}, "page", builtFrom(cache, "part", tagged("v", "t")))
	must(t, err)
	wantTags(t, loaded.Tags, "t")
	equal(t, "its lifetime", loaded.TTL.Round(time.Hour), time.Hour)
}
