package corral

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/corral-cache/corral/clients/go/corral/internal/direct"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// readDirectly ends the wants whose values are plainly fresh in Valkey, and returns the others.
func (f *fetch[T]) readDirectly(ctx context.Context, wants []*want[T]) []*want[T] {
	reader := f.cache.client.direct
	if reader == nil || f.opts.requireFresh {
		return wants
	}
	for _, w := range wants {
		w.noteAsking()
	}
	reader.Read(ctx, len(wants), func(i int) string { return wants[i].request.Key }, func(i int, read *direct.Read) { wants[i].takeDirect(read) })
	return slices.DeleteFunc(wants, func(w *want[T]) bool { return w.next == finished })
}

// takeDirect ends a want with a direct hit, unless that does not decode or is due for an
// early refresh. A want that goes on to ask for the refresh keeps the hit in reserve.
func (w *want[T]) takeDirect(read *direct.Read) {
	if w.use != protocol.Whole && !read.MayBePart() {
		return
	}
	var entry corralv1.Entry
	read.Describe(&entry)
	size, err := w.cache.decode(&entry, false, &w.result)
	if err != nil {
		return
	}
	w.err, w.ends, w.direct = presence(&entry), endsOf(&entry, w.asked), true
	reader, left := w.cache.client.direct, w.result.FreshFor
	lead := protocol.LeadOf(protocol.Duration(entry.RebuildMs), w.request.Beta)
	// MinFresh is set already if the key's copy has won the draw.
	if read.MayRefresh() && (w.request.MinFresh > 0 || lead.DrawsFrom(left) == 0 && lead.Due(left, rand.Float64())) {
		w.request.MinFresh = left + reader.ClockError() + refreshSlack
		return
	}
	w.next = finished
	w.keepCopy(&entry, size)
	reader.Count(w.request.Key)
}

// directly gives found each of the keys whose value is plainly fresh in Valkey and
// decodes, and returns the others.
func (g get[T]) directly(ctx context.Context, keys []string, found func(key string, result Result[T], err error)) (others []string) {
	reader := g.client.direct
	if reader == nil || g.invalid != nil || g.use == protocol.AsFreshPart || slices.Contains(keys, "") {
		return keys
	}
	next := 0
	reader.Read(ctx, len(keys), func(i int) string { return StoredKey(keys[i]) }, func(i int, read *direct.Read) {
		if g.use != protocol.Whole && !read.MayBePart() {
			return
		}
		var entry corralv1.Entry
		var result Result[T]
		read.Describe(&entry)
		if g.take(&entry, &result) == nil {
			others, next = append(others, keys[next:i]...), i+1
			reader.Count(StoredKey(keys[i]))
			found(keys[i], result, g.presence(&entry))
		}
	})
	return append(others, keys[next:]...)
}
