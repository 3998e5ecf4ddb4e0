package corral_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/corral-cache/corral/clients/go/corral"
)

type seat struct{ row, number int }

func (s seat) key() string { return fmt.Sprint("seat:", s.row, ":", s.number) }

func TestABatchIsFetchedByTypedIDs(t *testing.T) {
	t.Parallel()
	_, cache := start(t)
	must(t, cache.Put(t.Context(), "seat:1:1", "cached"))
	var asked []seat
	results, err := corral.FetchManyResultsBy(t.Context(), cache, []seat{{2, 2}, {1, 1}, {2, 1}, {2, 2}}, seat.key,
		func(_ context.Context, items corral.ItemsBy[seat]) (map[seat]string, error) {
			asked = items.IDs()
			items[seat{2, 1}].Tag("row:2")
			return map[seat]string{{2, 1}: "loaded", {9, 9}: "not asked for"}, nil
		})
	must(t, err)
	equal(t, "the loader's ids", fmt.Sprint(asked), "[{2 1} {2 2}]")
	equal(t, "results", len(results), 2)
	answer{Result: results[seat{1, 1}]}.is(t, "cached", corral.SourceHit)
	answer{Result: results[seat{2, 1}]}.is(t, "loaded", corral.SourceRebuilt)
	wantTags(t, results[seat{2, 1}].Tags(), "row:2")

	failing := func(context.Context, corral.ItemsBy[seat]) (map[seat]string, error) { return nil, errOrigin }
	values, err := corral.FetchManyBy(t.Context(), cache, []seat{{1, 1}, {3, 3}}, seat.key, failing)
	wantError(t, err, errOrigin)
	equal(t, "what is left after an error", fmt.Sprint(values), "map[{1 1}:cached]")

	_, err = corral.FetchManyBy(t.Context(), cache, []seat{{1, 1}, {1, 2}}, func(s seat) string { return fmt.Sprint("row:", s.row) }, failing)
	wantMessage(t, err, `two ids have the key "row:1"`)
}
