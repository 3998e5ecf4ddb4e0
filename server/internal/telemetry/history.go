package telemetry

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	historySeconds = 300
	// recentSeconds is how long a trouble stays among the recent ones.
	recentSeconds = 60
	// longestWait is the end of the waits' histogram. A request may ask for at most a minute.
	longestWait = 2 * time.Minute
)

// Second is one point of the status page's plots.
type Second struct {
	// These are rates, in keys a second.
	Requests  float64 `json:"requests"`
	Rebuilds  float64 `json:"rebuilds"`
	Refused   float64 `json:"refused"`
	Fallbacks float64 `json:"fallbacks"`
	// Waits counts those that ended in this second; the quantiles are theirs.
	Waits     int     `json:"waits"`
	WaitP50Ms float64 `json:"wait_p50_ms"`
	WaitP99Ms float64 `json:"wait_p99_ms"`
}

// Totals count keys since the server started.
type Totals struct {
	Requests  uint64 `json:"requests"`
	Rebuilds  uint64 `json:"rebuilds"`
	Avoided   uint64 `json:"rebuilds_avoided"`
	Refused   uint64 `json:"refused"`
	Fallbacks uint64 `json:"fallbacks"`
}

// Troubles counts what went wrong for callers.
type Troubles struct {
	// Refused counts keys that were answered with an error; RefusedWaiters is the part at the cap on waiters.
	Refused        int64 `json:"refused"`
	RefusedWaiters int64 `json:"refused_waiters"`
	// Overloaded counts calls and connections that admission refused.
	Overloaded int64 `json:"overloaded"`
	// GaveUp counts waits that ended with nothing to serve.
	GaveUp int64 `json:"gave_up"`
	// HeldBack counts callers that got nothing because their key's rebuilds are backing off.
	HeldBack int64 `json:"held_back"`
	// StoreFull counts store calls that were refused for want of memory.
	StoreFull           int64 `json:"store_full"`
	FailedInvalidations int64 `json:"failed_invalidations"`
	FailedRebuilds      int64 `json:"failed_rebuilds"`
	// Fallbacks counts the loads without Corral that clients reported.
	Fallbacks int64 `json:"fallbacks"`
}

// Add adds other's counts, times a factor.
func (t *Troubles) Add(other Troubles, factor int64) {
	t.Refused += factor * other.Refused
	t.RefusedWaiters += factor * other.RefusedWaiters
	t.Overloaded += factor * other.Overloaded
	t.GaveUp += factor * other.GaveUp
	t.HeldBack += factor * other.HeldBack
	t.StoreFull += factor * other.StoreFull
	t.FailedInvalidations += factor * other.FailedInvalidations
	t.FailedRebuilds += factor * other.FailedRebuilds
	t.Fallbacks += factor * other.Fallbacks
}

type history struct {
	requests, rebuilds, avoided                    atomic.Uint64
	refused, refusedWaiters, gaveUp, storeFull     atomic.Int64
	failedInvalidations, failedRebuilds, fallbacks atomic.Int64
	heldBack                                       atomic.Int64

	mu sync.Mutex
	// capRefusals has the counters of admission's caps.
	capRefusals []func() int64
	sampled     Totals
	// waitMicros has the waits that ended since the last sample, to within 1%.
	waitMicros *hdrhistogram.Histogram
	seconds    []Second
	// troubled has the counts of troubles at each recent sample, oldest first.
	troubled []Troubles
}

func (h *history) init() {
	h.waitMicros, h.troubled = hdrhistogram.New(1, longestWait.Microseconds(), 2), []Troubles{{}}
}

func (h *history) totals() Totals {
	refused := h.refused.Load() + h.gaveUp.Load() + h.heldBack.Load()
	return Totals{h.requests.Load(), h.rebuilds.Load(), h.avoided.Load(), uint64(refused), uint64(h.fallbacks.Load())}
}

func (h *history) troubles() Troubles {
	t := Troubles{
		Refused: h.refused.Load(), RefusedWaiters: h.refusedWaiters.Load(), GaveUp: h.gaveUp.Load(), StoreFull: h.storeFull.Load(),
		FailedInvalidations: h.failedInvalidations.Load(), FailedRebuilds: h.failedRebuilds.Load(), Fallbacks: h.fallbacks.Load(),
		HeldBack: h.heldBack.Load(),
	}
	for _, refused := range h.capRefusals {
		t.Overloaded += refused()
	}
	return t
}

func (h *history) waited(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.waitMicros.RecordValue(min(took, longestWait).Microseconds()) // It is within the histogram's range.
}

// sample adds the point for the time since the last sample.
func (h *history) sample(elapsed time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := h.totals()
	second := Second{
		Requests:  float64(now.Requests-h.sampled.Requests) / elapsed.Seconds(),
		Rebuilds:  float64(now.Rebuilds-h.sampled.Rebuilds) / elapsed.Seconds(),
		Refused:   float64(now.Refused-h.sampled.Refused) / elapsed.Seconds(),
		Fallbacks: float64(now.Fallbacks-h.sampled.Fallbacks) / elapsed.Seconds(),
		Waits:     int(h.waitMicros.TotalCount()),
		WaitP50Ms: float64(h.waitMicros.ValueAtPercentile(50)) / 1e3,
		WaitP99Ms: float64(h.waitMicros.ValueAtPercentile(99)) / 1e3,
	}
	h.sampled = now
	h.waitMicros.Reset()
	h.seconds = append(h.seconds[max(0, len(h.seconds)+1-historySeconds):], second)
	h.troubled = append(h.troubled[max(0, len(h.troubled)-recentSeconds):], h.troubles())
}

func (h *history) recent() Troubles {
	recent := h.troubles()
	recent.Add(h.troubled[0], -1)
	return recent
}

// History returns the last five minutes, oldest first, the totals, and the last minute's troubles.
func (r *Recorder) History() ([]Second, Totals, Troubles) {
	r.history.mu.Lock()
	defer r.history.mu.Unlock()
	return slices.Clone(r.history.seconds), r.history.totals(), r.history.recent()
}
