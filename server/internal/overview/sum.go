package overview

import (
	"cmp"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/hotrank"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

// recentMs is the time that a report's recent troubles cover, and maxSeconds the most points in a plot.
const (
	recentMs   = 60_000
	maxSeconds = 300
)

// Sum is what all servers have seen, in the namespaces that a viewer may see. The status page reads it as JSON.
type Sum struct {
	Servers     []Server           `json:"servers"`
	Waiters     int64              `json:"waiters"`
	Subscribers int64              `json:"subscribers"`
	Totals      telemetry.Totals   `json:"totals"`
	Recent      telemetry.Troubles `json:"recent"`
	Seconds     []telemetry.Second `json:"seconds"`
	HotKeys     []*corralv1.HotKey `json:"hot_keys"`
	WindowMs    int64              `json:"window_ms"`
	// Leases are oldest first. Unless LeasesKnown, there may be more: LeasesUnknown of them were once seen.
	Leases        []Lease          `json:"leases"`
	LeasesKnown   bool             `json:"leases_known"`
	LeasesUnknown int              `json:"leases_unknown"`
	Pools         []telemetry.Pool `json:"pools"`
	PoolsKnown    bool             `json:"pools_known"`

	// reported has the findings that only another server could make.
	reported []*corralv1.Finding
}

// Add adds the servers' reports up, and ranks all their keys. It changes no report.
func Add(servers []Server, show func(namespace string) bool) Sum {
	sum := Sum{Servers: servers, LeasesKnown: true, PoolsKnown: true}
	for _, server := range servers {
		if server.State == reporting {
			sum.addPresent(server, show)
		} else if server.State != stopped {
			sum.LeasesKnown, sum.PoolsKnown = false, false
		}
		if server.Counted {
			sum.addPast(server, show)
		}
	}
	sum.LeasesKnown = sum.LeasesKnown && sum.LeasesUnknown == 0
	sum.tidy()
	for _, lease := range sum.Leases {
		// A lease of age 0 must still show as running.
		age := max(1, lease.GetAgeMs())
		sum.HotKeys = append(sum.HotKeys, &corralv1.HotKey{Namespace: lease.Namespace, Key: lease.Key, OriginMs: age, RunningMs: age})
	}
	sum.HotKeys = hotrank.Rank(sum.HotKeys, len(sum.HotKeys))
	return sum
}

// addPresent adds what holds only for the moment of a report.
func (s *Sum) addPresent(server Server, show func(namespace string) bool) {
	report := server.report
	s.Waiters += report.Waiters
	s.Subscribers += report.Subscribers
	s.PoolsKnown = s.PoolsKnown && !report.PoolsMissing
	for _, pool := range report.Pools {
		if show(pool.Namespace) {
			s.Pools = append(s.Pools, pool)
		}
	}
	if !server.Self {
		for _, f := range report.Findings {
			s.reported = append(s.reported, &corralv1.Finding{
				Check: f.Check, Severity: f.Severity, Node: f.Node, Summary: "on server " + server.Name + ": " + f.Summary, Advice: f.Advice,
			})
		}
	}
}

func (s *Sum) addPast(server Server, show func(namespace string) bool) {
	report := server.report
	s.WindowMs = max(s.WindowMs, report.WindowMs)
	s.Totals.Requests += report.Totals.Requests
	s.Totals.Rebuilds += report.Totals.Rebuilds
	s.Totals.Avoided += report.Totals.Avoided
	s.Totals.Refused += report.Totals.Refused
	s.Totals.Fallbacks += report.Totals.Fallbacks
	if server.AgeMs < recentMs {
		s.Recent.Add(report.Recent, 1)
	}
	s.addSeconds(report.Seconds, int(server.AgeMs/1000))
	for _, key := range report.Keys {
		if show(key.Namespace) {
			s.HotKeys = append(s.HotKeys, key)
		}
	}
	for _, lease := range report.Leases {
		switch {
		case !show(lease.Namespace):
		case server.State == reporting:
			s.Leases = append(s.Leases, lease)
		default:
			s.LeasesUnknown++
		}
	}
	for namespace, count := range report.Unchecked {
		if show(namespace) {
			s.LeasesUnknown += count
		}
	}
}

// addSeconds lines the points up at their end, which was some seconds ago. Quantiles cannot be added, so it takes the worst.
func (s *Sum) addSeconds(seconds []telemetry.Second, ago int) {
	if ago >= maxSeconds {
		return
	}
	seconds = seconds[max(0, len(seconds)+ago-maxSeconds):]
	s.Seconds = append(make([]telemetry.Second, max(0, len(seconds)+ago-len(s.Seconds))), s.Seconds...)
	for i, second := range seconds {
		sum := &s.Seconds[len(s.Seconds)-ago-len(seconds)+i]
		sum.Requests += second.Requests
		sum.Rebuilds += second.Rebuilds
		sum.Refused += second.Refused
		sum.Fallbacks += second.Fallbacks
		sum.Waits += second.Waits
		sum.WaitP50Ms, sum.WaitP99Ms = max(sum.WaitP50Ms, second.WaitP50Ms), max(sum.WaitP99Ms, second.WaitP99Ms)
	}
}

// tidy keeps one of each lease and pool, which several servers may have read from the store, and orders them.
func (s *Sum) tidy() {
	byKey := func(a, b Lease) int { return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key)) }
	slices.SortFunc(s.Leases, byKey)
	s.Leases = slices.CompactFunc(s.Leases, func(a, b Lease) bool { return byKey(a, b) == 0 })
	slices.SortStableFunc(s.Leases, OldestFirst)

	byName := func(a, b telemetry.Pool) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	}
	slices.SortStableFunc(s.Pools, byName)
	s.Pools = slices.CompactFunc(s.Pools, func(a, b telemetry.Pool) bool { return byName(a, b) == 0 })
}

// OldestFirst orders leases.
func OldestFirst(a, b Lease) int { return cmp.Compare(b.GetAgeMs(), a.GetAgeMs()) }
