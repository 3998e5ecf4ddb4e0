package telemetry

import (
	"maps"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/corral-cache/corral/leases"
)

const (
	// maxNamespaces is how many get a label of their own; later ones share otherNamespaces.
	maxNamespaces = 100
	// otherNamespaces has characters that a namespace may not, so it collides with none.
	otherNamespaces = "(other)"
)

// The label values of corralv1.Outcome and corralv1.FillResult. 0 stands for an error.
var (
	outcomeLabels = [...]string{"error", "hit", "stale", "granted", "busy", "failing", "pass"}
	fillLabels    = [...]string{"error", "stored", "invalidated", "superseded"}
)

// The label values of leases.End and leases.Reason.
var (
	endLabels    = [...]string{leases.EndFilled: "filled", leases.EndFailed: "failed", leases.EndUncacheable: "uncacheable", leases.EndReleased: "released"}
	reasonLabels = []leases.Reason{leases.Expired, leases.Early, leases.Invalidated, leases.Absent, leases.Failing, leases.Uncacheable}
)

type vectors struct {
	requests, outcomes, direct, avoided, fills, failures, invalidations, resets, storeErrors *prometheus.CounterVec
	cycles, rebuilds, originTime, refused                                                    *prometheus.CounterVec
	requestTime, rebuildTime, waitTime, storeTime                                            *prometheus.HistogramVec
	subscribers                                                                              *prometheus.GaugeVec
}

func newVectors(factory promauto.Factory) vectors {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, buckets []float64, label string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{label})
	}
	return vectors{
		requests:      counter("corral_requests_total", "Finished RPCs.", "method", "code"),
		outcomes:      counter("corral_outcomes_total", "Answers to AcquireLease, fresh ones to GetStale, and direct hits, one for each key.", "namespace", "outcome"),
		direct:        counter("corral_direct_hits_total", "Hits that clients say they read from Valkey themselves.", "namespace"),
		avoided:       counter("corral_rebuilds_avoided_total", "Callers that were served a stale value, or the result of another's rebuild.", "namespace"),
		rebuilds:      counter("corral_rebuilds_total", "Callers that were sent to the origin, by why.", "namespace", "reason"),
		refused:       counter("corral_refused_total", "Callers that got no value: an error, a failing key, or a wait that ran out.", "namespace"),
		originTime:    counter("corral_origin_seconds_total", "Time from grant to the end of a lease, by how it ended.", "namespace", "result"),
		fills:         counter("corral_fills_total", "Fills, by what became of the value.", "namespace", "result"),
		failures:      counter("corral_rebuild_failures_total", "Rebuilds whose holder reported a failure or disconnected.", "namespace", "cause"),
		cycles:        counter("corral_wait_cycles_total", "Keys answered PASS to end a cycle of waits.", "namespace"),
		invalidations: counter("corral_invalidations_total", "Keys, tags and namespaces invalidated.", "namespace", "kind"),
		resets:        counter("corral_subscriber_resets_total", "Resets sent to subscribers, beyond the first of each stream.", "namespace"),
		storeErrors:   counter("corral_store_errors_total", "Store calls that failed.", "operation"),
		requestTime:   histogram("corral_request_duration_seconds", "Time to answer a unary RPC, waiting included.", quickBuckets, "method"),
		rebuildTime:   histogram("corral_rebuild_duration_seconds", "Time from grant to Fill.", slowBuckets, "namespace"),
		waitTime:      histogram("corral_wait_duration_seconds", "Time that a waiting call waited.", slowBuckets, "namespace"),
		storeTime:     histogram("corral_store_duration_seconds", "Time of a store call, queueing included.", quickBuckets, "operation"),
		subscribers:   factory.NewGaugeVec(prometheus.GaugeOpts{Name: "corral_subscribers", Help: "Open Subscribe streams."}, []string{"namespace"}),
	}
}

// namespace has one namespace's series, so that a call looks up no label.
type namespace struct {
	outcomes                        [len(outcomeLabels)]prometheus.Counter
	fills                           [len(fillLabels)]prometheus.Counter
	originTime                      [len(endLabels)]prometheus.Counter
	rebuilds                        map[leases.Reason]prometheus.Counter
	direct, cycles, refused         prometheus.Counter
	avoided, reported, disconnected prometheus.Counter
	keys, tags, all, resets         prometheus.Counter
	rebuildTime, waitTime           prometheus.Observer
	subscribers                     prometheus.Gauge
}

func (r *Recorder) namespace(name string) *namespace {
	if n, _ := lookUp(*r.namespaces.Load(), name); n != nil {
		return n
	}
	r.adding.Lock()
	defer r.adding.Unlock()
	n, label := lookUp(*r.namespaces.Load(), name)
	if n == nil {
		n = r.vectors.of(label)
		more := maps.Clone(*r.namespaces.Load())
		more[label] = n
		r.namespaces.Store(&more)
	}
	return n
}

func lookUp(known map[string]*namespace, name string) (n *namespace, label string) {
	if n = known[name]; n == nil && len(known) >= maxNamespaces {
		return known[otherNamespaces], otherNamespaces
	}
	return n, name
}

func (v *vectors) of(label string) *namespace {
	n := &namespace{
		rebuilds:     map[leases.Reason]prometheus.Counter{},
		direct:       v.direct.WithLabelValues(label),
		cycles:       v.cycles.WithLabelValues(label),
		refused:      v.refused.WithLabelValues(label),
		avoided:      v.avoided.WithLabelValues(label),
		reported:     v.failures.WithLabelValues(label, "reported"),
		disconnected: v.failures.WithLabelValues(label, "disconnected"),
		keys:         v.invalidations.WithLabelValues(label, "key"),
		tags:         v.invalidations.WithLabelValues(label, "tag"),
		all:          v.invalidations.WithLabelValues(label, "all"),
		resets:       v.resets.WithLabelValues(label),
		rebuildTime:  v.rebuildTime.WithLabelValues(label),
		waitTime:     v.waitTime.WithLabelValues(label),
		subscribers:  v.subscribers.WithLabelValues(label),
	}
	for i, outcome := range outcomeLabels {
		n.outcomes[i] = v.outcomes.WithLabelValues(label, outcome)
	}
	for i, end := range endLabels {
		n.originTime[i] = v.originTime.WithLabelValues(label, end)
	}
	for _, reason := range reasonLabels {
		n.rebuilds[reason] = v.rebuilds.WithLabelValues(label, string(reason))
	}
	for i, result := range fillLabels {
		n.fills[i] = v.fills.WithLabelValues(label, result)
	}
	return n
}
