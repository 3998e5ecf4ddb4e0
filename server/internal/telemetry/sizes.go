package telemetry

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/corral-cache/corral/internal/store"
)

const (
	maxPools = 100
	// poolMemory is how long a pool is reported after the last try for a slot.
	poolMemory = time.Hour
)

type poolUse struct {
	limit int
	tried time.Time
}

// pools has the pools that callers have used through this server.
type pools struct {
	mu     sync.Mutex
	byName map[Name]poolUse
}

func (p *pools) note(pool Name, limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, known := p.byName[pool]; known || len(p.byName) < maxPools {
		p.byName[pool] = poolUse{limit, time.Now()}
	}
}

func (p *pools) recent() map[Name]poolUse {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.byName, func(_ Name, use poolUse) bool { return time.Since(use.tried) > poolMemory })
	return maps.Clone(p.byName)
}

// Pool is a pool's use by all servers.
type Pool struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Used      int    `json:"used"`
	// Limit is the one that its last caller here gave.
	Limit int `json:"limit"`
}

// Pools asks the store about the pools. It leaves out those that get no answer, and reports whether there were any.
func (r *Recorder) Pools(ctx context.Context) (found []Pool, missing bool) {
	var mu sync.Mutex
	var all sync.WaitGroup
	recent := r.pools.recent()
	for pool, use := range recent {
		all.Go(func() {
			// With a limit of 0, TakeSlot takes nothing and only counts, so the slot's id does not matter.
			now := r.store.Now().UnixMilli()
			_, used, err := r.store.TakeSlot(ctx, pool.Namespace, store.Slot{Pool: pool.Name, ID: 2, Now: now, Until: now}, 1, 0)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				found = append(found, Pool{pool.Namespace, pool.Name, used, use.limit})
			}
		})
	}
	all.Wait()
	slices.SortFunc(found, func(a, b Pool) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name)) })
	return found, len(found) < len(recent)
}

// Namespaces returns, sorted, those that have metrics of their own.
func (r *Recorder) Namespaces() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(*r.namespaces.Load())), func(name string) bool { return name == otherNamespaces })
}

// Ledgers asks the store about the namespaces' ledgers. It leaves out those that get no answer.
func (r *Recorder) Ledgers(ctx context.Context, namespaces []string) map[string]store.LedgerReport {
	found := map[string]store.LedgerReport{}
	var mu sync.Mutex
	var all sync.WaitGroup
	for _, namespace := range namespaces {
		all.Go(func() {
			if report, err := r.store.ReportLedger(ctx, namespace); err == nil {
				mu.Lock()
				defer mu.Unlock()
				found[namespace] = report
			}
		})
	}
	all.Wait()
	return found
}

var (
	poolSlots      = prometheus.NewDesc("corral_pool_slots", "Slots taken in a pool, by all servers.", []string{"namespace", "pool"}, nil)
	poolLimit      = prometheus.NewDesc("corral_pool_limit", "The limit that the pool's last caller gave.", []string{"namespace", "pool"}, nil)
	ledgerMarks    = prometheus.NewDesc("corral_ledger_marks", "Marks in a namespace's tag ledger.", []string{"namespace"}, nil)
	ledgerLimit    = prometheus.NewDesc("corral_ledger_limit", "Marks that the ledger may hold.", []string{"namespace"}, nil)
	ledgerTurnover = prometheus.NewDesc("corral_ledger_turnover_seconds", "How far back a full ledger reaches; +Inf while it has room.", []string{"namespace"}, nil)
)

// sizes collects what only the store knows. Its calls run at once, so a store
// that is away delays a scrape by one store.CallTimeout.
type sizes struct{ *Recorder }

func (sizes) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{poolSlots, poolLimit, ledgerMarks, ledgerLimit, ledgerTurnover} {
		descs <- desc
	}
}

func (s sizes) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	var all sync.WaitGroup
	all.Go(func() {
		for namespace, ledger := range s.Ledgers(context.Background(), s.Namespaces()) {
			turnover := math.Inf(1)
			if ledger.Full && !ledger.Floor.IsZero() {
				turnover = max(0, s.store.Now().Sub(ledger.Floor).Seconds())
			}
			gauge(ledgerMarks, float64(ledger.Marks), namespace)
			gauge(ledgerLimit, float64(ledger.Limit), namespace)
			gauge(ledgerTurnover, turnover, namespace)
		}
	})
	pools, _ := s.Pools(context.Background())
	for _, pool := range pools {
		gauge(poolSlots, float64(pool.Used), pool.Namespace, pool.Name)
		gauge(poolLimit, float64(pool.Limit), pool.Namespace, pool.Name)
	}
	all.Wait()
}
