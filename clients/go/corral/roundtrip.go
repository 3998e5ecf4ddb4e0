package corral

import (
	"bytes"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/corral-cache/corral/clients/go/corral/internal/loss"
)

// A check decodes the value, so a cache makes one for its first values, while those are
// few and small, and after that for a sample.
const (
	firstChecks     = 32
	firstCheckBytes = 4 << 20
	checkEvery      = 128
)

// WithStrictCodec is for tests. Every value that the cache is to store is decoded again,
// and a rebuild or a write fails if that loses anything. Without this option a sample
// of rebuilds is checked, and a loss is logged.
func WithStrictCodec() CacheOption { return func(o *cacheOptions) { o.strict = true } }

// roundTrips decides which of a cache's rebuilt values are checked.
type roundTrips struct {
	values, bytes atomic.Int64
	// warned ends the checks.
	warned atomic.Bool
}

func (r *roundTrips) due(size int) bool {
	n, before := r.values.Add(1), r.bytes.Add(int64(size))-int64(size)
	return (n <= firstChecks && before < firstCheckBytes || n%checkEvery == 0) && !r.warned.Load()
}

// A warning is what a client logs only once, however many caches it has of the type.
type warning struct {
	of   reflect.Type
	what string
}

// sampleRoundTrip may check a rebuilt value, whose encoding is data, and logs what it loses.
func (c *Cache[T]) sampleRoundTrip(value T, data []byte) {
	if _, lossless := c.codec.(Raw); lossless || !c.roundTrips.due(len(data)) {
		return
	}
	lost := c.roundTrip(value, data)
	if lost == nil {
		return
	}
	c.roundTrips.warned.Store(true)
	of := reflect.TypeFor[T]()
	if _, logged := c.client.warnings.LoadOrStore(warning{of, lost.What}, nil); !logged {
		c.client.opts.Logger.Warn("corral: the codec loses data, so hits differ from what the loader returned",
			"cache", c.name, "type", of.String(), "at", "value"+lost.Path, "lost", lost.What)
	}
}

func (c *Cache[T]) requireRoundTrip(value T, data []byte) error {
	if lost := c.roundTrip(value, data); lost != nil {
		return fmt.Errorf("the codec loses data of a %v at value%s: %s", reflect.TypeFor[T](), lost.Path, lost.What)
	}
	return nil
}

// roundTrip leaves out the text of a codec's error or panic, which may quote the value.
func (c *Cache[T]) roundTrip(value T, data []byte) (lost *loss.Loss) {
	defer func() {
		if recover() != nil {
			lost = &loss.Loss{What: "decoding it panics"}
		}
	}()
	var received T
	if err := c.codec.Unmarshal(bytes.Clone(data), &received); err != nil {
		return &loss.Loss{What: fmt.Sprintf("decoding it fails with a %T", err)}
	}
	return loss.Find(&value, &received)
}
