// Package telemetry records what one server does: Prometheus metrics, spans, hot
// keys, the leases that it granted, and the recent history that its status page plots.
package telemetry

import (
	"context"
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.opentelemetry.io/otel/trace"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/server/internal/hotkeys"
)

// hotKeysGeneration is the time between rotations of the hot keys. Their counts cover up to twice that.
const hotKeysGeneration = 5 * time.Minute

var (
	quickBuckets = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 5, 30}
	slowBuckets  = []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
)

// Recorder is one server's telemetry.
type Recorder struct {
	// Registry holds the metrics.
	Registry *prometheus.Registry
	// HotKeys counts requests by key.
	HotKeys *hotkeys.Table

	store store.Store
	// tracer is nil unless tracing is configured.
	tracer  trace.Tracer
	factory promauto.Factory
	vectors vectors

	// namespaces is read without a lock, so a new namespace is added to a copy, with adding held.
	namespaces atomic.Pointer[map[string]*namespace]
	adding     sync.Mutex

	// waitersRefused counts refusals at the cap on waiters, which the coordinator keeps.
	waitersRefused atomic.Int64
	refusedIDs     requestIDs

	history history
	leased  leasedKeys
	pools   pools
}

// New returns a Recorder. Each scrape reads the sizes of pools and ledgers from shared. traces may be nil.
func New(shared store.Store, traces trace.TracerProvider) *Recorder {
	r := &Recorder{Registry: prometheus.NewRegistry(), HotKeys: hotkeys.New(shared.Now), store: shared}
	if traces != nil {
		r.tracer = traces.Tracer("github.com/corral-cache/corral/server")
	}
	r.factory = promauto.With(r.Registry)
	r.vectors = newVectors(r.factory)
	r.history.init()
	r.refusedIDs.seed = maphash.MakeSeed()
	r.namespaces.Store(&map[string]*namespace{})
	r.leased.byKey, r.pools.byName = map[Name]followed{}, map[Name]poolUse{}
	// The default namespace's series start at 0, so that Prometheus sees its first event as an increase.
	r.namespace("default")

	r.Registry.MustRegister(sizes{r}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	r.Gauge("corral_build_info", "Always 1.", prometheus.Labels{"version": version.String(), "go": runtime.Version()}, func() float64 { return 1 })
	r.refusals("waiters", r.waitersRefused.Load)
	r.factory.NewCounterFunc(prometheus.CounterOpts{
		Name: "corral_client_fallbacks_total", Help: "Loads without Corral that clients have reported.",
	}, func() float64 { return float64(r.history.fallbacks.Load()) })
	return r
}

// Gauge adds a metric that is read at each scrape.
func (r *Recorder) Gauge(name, help string, labels prometheus.Labels, read func() float64) {
	r.factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, read)
}

// Cap adds the metrics of one of admission's caps, which are read at each scrape.
func (r *Recorder) Cap(name string, limit int64, used, refused func() int64) {
	labels := prometheus.Labels{"cap": name}
	r.Gauge("corral_capacity_used", "How much of a cap is in use.", labels, func() float64 { return float64(used()) })
	r.Gauge("corral_capacity_limit", "The cap.", labels, func() float64 { return float64(limit) })
	r.refusals(name, refused)
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	r.history.capRefusals = append(r.history.capRefusals, refused)
}

func (r *Recorder) refusals(name string, refused func() int64) {
	r.factory.NewCounterFunc(prometheus.CounterOpts{
		Name: "corral_overload_total", Help: "Calls and connections refused at a cap.", ConstLabels: prometheus.Labels{"cap": name},
	}, func() float64 { return float64(refused()) })
}

// Run keeps the history and ages the hot keys until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	second, generation := time.NewTicker(time.Second), time.NewTicker(hotKeysGeneration)
	defer second.Stop()
	defer generation.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-second.C:
			now := time.Now()
			r.history.sample(now.Sub(last))
			r.HotKeys.Tick()
			last = now
		case <-generation.C:
			r.HotKeys.Rotate()
		}
	}
}

// Name is a key or a pool with its namespace.
type Name struct{ Namespace, Name string }
