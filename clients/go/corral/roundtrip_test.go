package corral_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/corral-cache/corral/clients/go/corral"
)

func TestACodecsLossIsLoggedOnceWithoutTheData(t *testing.T) {
	t.Parallel()
	var log logBook
	client, _ := start(t, corral.Options{Logger: log.logger()})
	for _, key := range numbered(3) {
		fetch(t.Context(), stringCache(client), key, returns("secret\xff")).is(t, "secret\xff", corral.SourceRebuilt)
		_, err := corral.NewCache[map[string]any](client, lasting).Fetch(t.Context(), "map:"+key, returns(map[string]any{"secret": 9007199254740993}))
		must(t, err)
	}
	text := log.text.String()
	equal(t, "warnings", strings.Count(text, "\n"), 2)
	equal(t, "the string is named", log.has(`type=string at=value lost="a string that is not UTF-8`), true)
	equal(t, "the number is named", log.has(`type="map[string]interface {}" at=value[] lost="a number changes`), true)
	equal(t, "data in the log", log.has("secret") || log.has("900719"), false)
}

// countingCodec counts what it decodes.
type countingCodec struct {
	corral.JSON
	decoded *atomic.Int32
}

func (c countingCodec) Unmarshal(data []byte, into any) error {
	c.decoded.Add(1)
	return c.JSON.Unmarshal(data, into)
}

func TestTheFirstRebuildsAndASampleOfLaterOnesAreChecked(t *testing.T) {
	t.Parallel()
	client, _ := start(t)
	for prefix, c := range map[string]struct{ size, rebuilds, checks int }{"small": {1, 300, 32 + 2}, "large": {1 << 20, 8, 4}} {
		var decoded atomic.Int32
		_, err := corral.FetchManyBy(t.Context(), stringCache(client, corral.WithCodec(countingCodec{decoded: &decoded})), numbered(c.rebuilds),
			func(id string) string { return prefix + id },
			func(_ context.Context, items corral.ItemsBy[string]) (map[string]string, error) {
				values := map[string]string{}
				for id := range items {
					values[id] = strings.Repeat("x", c.size)
				}
				return values, nil
			})
		must(t, err)
		equal(t, prefix+" values that were checked", int(decoded.Load()), c.checks)
	}
}

type panickingCodec struct{ corral.JSON }

func (panickingCodec) Unmarshal([]byte, any) error { panic("secret") }

func TestAStrictCodecMakesALossAnError(t *testing.T) {
	t.Parallel()
	client, _ := start(t)
	cache := stringCache(client, corral.WithStrictCodec())
	fetch(t.Context(), cache, "whole", returns("v")).is(t, "v", corral.SourceRebuilt)
	wantMessage(t, fetch(t.Context(), cache, "k", returns("\xff")).err, "loses data of a string at value: a string that is not UTF-8")
	wantMessage(t, cache.Put(t.Context(), "k", "\xff"), "loses data")
	_, err := cache.Get(t.Context(), "k")
	wantError(t, err, corral.ErrMiss)

	wantMessage(t, stringCache(client, corral.WithStrictCodec(), corral.WithCodec(panickingCodec{})).Put(t.Context(), "k", "v"), "decoding it panics")
	wantMessage(t, corral.NewCache[error](client, lasting, corral.WithStrictCodec()).Put(t.Context(), "k", errOrigin), "fails with a *json.UnmarshalTypeError")
}
