package telemetry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral-cache/corral/internal/store"
)

// operation has the series of one kind of store call.
type operation struct {
	recorder *Recorder
	span     string
	took     prometheus.Observer
	errors   prometheus.Counter
}

type storeCall struct {
	*operation
	began time.Time
	span  trace.Span
}

func (o *operation) begin(ctx context.Context) storeCall {
	return storeCall{o, time.Now(), o.recorder.startSpan(ctx, o.span, trace.SpanKindClient)}
}

// end records the call and returns err. A call that its caller cancelled is no failure of
// the store: a holder that hangs up after its Fill may cut a renewal short.
func (c storeCall) end(err error) error {
	c.took.Observe(time.Since(c.began).Seconds())
	if errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrExhausted) {
		c.errors.Inc()
		if errors.Is(err, store.ErrFull) {
			c.recorder.history.storeFull.Add(1)
		}
	}
	if c.span != nil {
		if err != nil && !errors.Is(err, context.Canceled) {
			c.span.SetStatus(codes.Error, err.Error())
		}
		c.span.End()
	}
	return err
}

type observedStore struct {
	store.Store
	pools                                                       *pools
	load, swap, readLedger, openLedger, invalidate, slot, event *operation
}

// Store returns the Recorder's store, with its calls timed and traced.
func (r *Recorder) Store() store.Store {
	of := func(name string) *operation {
		return &operation{r, "store." + name, r.vectors.storeTime.WithLabelValues(name), r.vectors.storeErrors.WithLabelValues(name)}
	}
	return &observedStore{
		Store: r.store, pools: &r.pools,
		load: of("load"), swap: of("swap"), readLedger: of("read_ledger"), openLedger: of("open_ledger"),
		invalidate: of("invalidate_tags"), slot: of("pool"), event: of("publish"),
	}
}

func (s *observedStore) Load(ctx context.Context, namespace string, keys []string, detail store.Detail) []store.Record {
	call := s.load.begin(ctx)
	records := s.Store.Load(ctx, namespace, keys, detail)
	var err error
	for i := 0; err == nil && i < len(records); i++ {
		err = records[i].Err
	}
	_ = call.end(err)
	return records
}

func (s *observedStore) Swap(ctx context.Context, namespace string, swaps []store.Swap) []store.Swapped {
	call := s.swap.begin(ctx)
	results := s.Store.Swap(ctx, namespace, swaps)
	var err error
	for _, result := range results {
		err = cmp.Or(err, result.Err)
	}
	_ = call.end(err)
	return results
}

func (s *observedStore) ReadLedger(ctx context.Context, namespace string, tags []string) (store.Ledger, error) {
	call := s.readLedger.begin(ctx)
	ledger, err := s.Store.ReadLedger(ctx, namespace, tags)
	return ledger, call.end(err)
}

func (s *observedStore) OpenLedger(ctx context.Context, namespace string, tags []string, keep time.Duration) (store.Ledger, error) {
	call := s.openLedger.begin(ctx)
	ledger, err := s.Store.OpenLedger(ctx, namespace, tags, keep)
	return ledger, call.end(err)
}

func (s *observedStore) InvalidateTags(ctx context.Context, namespace string, invalidation store.TagInvalidation) error {
	return s.invalidate.begin(ctx).end(s.Store.InvalidateTags(ctx, namespace, invalidation))
}

func (s *observedStore) TakeSlot(ctx context.Context, namespace string, slot store.Slot, shares, limit int) (bool, int, error) {
	s.pools.note(Name{namespace, slot.Pool}, limit)
	call := s.slot.begin(ctx)
	taken, used, err := s.Store.TakeSlot(ctx, namespace, slot, shares, limit)
	return taken, used, call.end(err)
}

func (s *observedStore) RenewSlot(ctx context.Context, namespace string, slot store.Slot) error {
	return s.slot.begin(ctx).end(s.Store.RenewSlot(ctx, namespace, slot))
}

func (s *observedStore) FreeSlot(ctx context.Context, namespace string, slot store.Slot, shares int) (bool, error) {
	call := s.slot.begin(ctx)
	freed, err := s.Store.FreeSlot(ctx, namespace, slot, shares)
	return freed, call.end(err)
}

func (s *observedStore) Publish(ctx context.Context, payload []byte) error {
	return s.event.begin(ctx).end(s.Store.Publish(ctx, payload))
}
