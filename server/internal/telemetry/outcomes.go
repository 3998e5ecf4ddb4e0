package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

// usualBatch is how many keys a list of one call's keys holds before it needs the heap.
const usualBatch = 64

// Wait is one call's wait for a rebuild or a pool slot.
type Wait struct {
	recorder  *Recorder
	namespace string
	began     time.Time
	span      trace.Span
}

// TimeWait starts to time and trace a wait.
func (r *Recorder) TimeWait(ctx context.Context, namespace string) Wait {
	return Wait{r, namespace, time.Now(), r.startSpan(ctx, "wait", trace.SpanKindInternal)}
}

// End records the wait.
func (w Wait) End() {
	took := time.Since(w.began)
	w.recorder.namespace(w.namespace).waitTime.Observe(took.Seconds())
	w.recorder.history.waited(took)
	if w.span != nil {
		w.span.End()
	}
}

// Read counts the fresh entries of a GetStale as hits, because the PHP client reads
// that way. After any other answer a fetch goes on to AcquireLease, which counts it.
func (r *Recorder) Read(namespace string, requests []*corralv1.GetStaleRequest, results []leases.Result[*corralv1.GetStaleResponse]) {
	var hits uint64
	for i, result := range results {
		if entry := result.Response.GetEntry(); entry.GetFreshness() == corralv1.Freshness_FRESHNESS_FRESH {
			hits++
			r.HotKeys.Hits(namespace, requests[i].Key, 1, entry)
		}
	}
	if hits > 0 {
		r.namespace(namespace).outcomes[corralv1.Outcome_OUTCOME_HIT].Add(float64(hits))
		r.history.requests.Add(hits)
	}
}

// ReadDirectly counts the hits that a client has read from the store itself.
func (r *Recorder) ReadDirectly(namespace string, report *corralv1.VouchRequest) {
	if report.Hits == 0 {
		return
	}
	n := r.namespace(namespace)
	n.direct.Add(float64(report.Hits))
	n.outcomes[corralv1.Outcome_OUTCOME_HIT].Add(float64(report.Hits))
	r.history.requests.Add(uint64(report.Hits))
	for _, key := range report.Keys {
		r.HotKeys.Hits(namespace, key.Key, uint64(key.Hits), nil)
	}
}

// Annotate adds an Acquire's outcomes to the call's span. Spans carry no key.
func (r *Recorder) Annotate(ctx context.Context, namespace string, results []leases.Result[*corralv1.AcquireLeaseResponse]) {
	if r.tracer == nil {
		return
	}
	span := trace.SpanFromContext(ctx)
	span.SetAttributes(attribute.String("corral.namespace", namespace), attribute.Int("corral.keys", len(results)))
	if len(results) == 1 {
		span.SetAttributes(attribute.String("corral.outcome", outcomeLabels[results[0].Response.GetOutcome()]))
	}
}

// Rebuilt implements leases.Observer.
func (r *Recorder) Rebuilt(namespace string, rebuild leases.Rebuild) {
	r.HotKeys.Rebuilt(namespace, rebuild)
	if !rebuild.Pass {
		r.leased.end(Name{namespace, rebuild.Key}, rebuild.Token)
		r.namespace(namespace).originTime[rebuild.End].Add(float64(rebuild.AddsMs) / 1000)
	}
}

// Failed implements leases.Observer.
func (r *Recorder) Failed(namespace string, disconnected bool) {
	r.history.failedRebuilds.Add(1)
	if n := r.namespace(namespace); disconnected {
		n.disconnected.Inc()
	} else {
		n.reported.Inc()
	}
}

// BrokeCycle implements leases.Observer.
func (r *Recorder) BrokeCycle(namespace string) { r.namespace(namespace).cycles.Inc() }

// Filled counts the results of a Fill or BatchFill.
func (r *Recorder) Filled(namespace string, results []leases.Result[*corralv1.FillResponse]) {
	n := r.namespace(namespace)
	for _, result := range results {
		n.fills[result.Response.GetResult()].Inc()
		// A refused Fill with no rebuild time came so late that the record had forgotten its
		// lease. Observing it would count a rebuild of 0 ms.
		if ms := result.Response.GetRebuildMs(); ms > 0 || result.Response.GetResult() == corralv1.FillResult_FILL_RESULT_STORED {
			n.rebuildTime.Observe(float64(ms) / 1000)
		}
	}
}

// Invalidated counts an acknowledged Invalidate.
func (r *Recorder) Invalidated(namespace string, request *corralv1.InvalidateRequest) {
	n := r.namespace(namespace)
	n.keys.Add(float64(len(request.Keys)))
	n.tags.Add(float64(len(request.Tags)))
	if request.All {
		n.all.Inc()
	}
}

// InvalidationFailed counts an invalidation that was not acknowledged.
func (r *Recorder) InvalidationFailed() { r.history.failedInvalidations.Add(1) }

// Subscribed counts a subscriber until done.
func (r *Recorder) Subscribed(namespace string) (done func()) {
	subscribers := r.namespace(namespace).subscribers
	subscribers.Inc()
	return subscribers.Dec
}

// Reset counts a reset sent to a subscriber.
func (r *Recorder) Reset(namespace string) { r.namespace(namespace).resets.Inc() }

// startSpan returns nil outside a sampled trace, so background work starts none.
func (r *Recorder) startSpan(ctx context.Context, name string, kind trace.SpanKind) trace.Span {
	if r.tracer == nil || !trace.SpanContextFromContext(ctx).IsSampled() {
		return nil
	}
	_, span := r.tracer.Start(ctx, name, trace.WithSpanKind(kind))
	return span
}
