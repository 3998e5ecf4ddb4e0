// Package doctor turns what a server can see of its store into findings. It does no I/O.
package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/store"
)

const (
	fullPercent   = 70
	skewedClock   = time.Second
	slowRoundTrip = 250 * time.Millisecond
	// silentChannel is how long the event channel may be silent before clients stop using L1.
	silentChannel = 2 * time.Second

	fine    = corralv1.Severity_SEVERITY_OK
	note    = corralv1.Severity_SEVERITY_NOTE
	warning = corralv1.Severity_SEVERITY_WARNING
	problem = corralv1.Severity_SEVERITY_PROBLEM
)

// Facts is what the findings rest on.
type Facts struct {
	Report store.Report
	// Err is why there is no report, or why the store refuses reads.
	Err error
	// Away are the shards that do not serve, and Ledgers the namespaces' ledgers that could be read.
	Away    []store.Shard
	Ledgers map[string]store.LedgerReport
	// Purges is as in store.Reporter, and Now is the store's time.
	Purges int64
	Now    time.Time
	// RoundTrip is how long the last probe took through the event channel, and Silence
	// is the time since it came back.
	RoundTrip, Silence time.Duration
	// Outboxes are those that the server relays.
	Outboxes []outbox.State
}

type verdict struct {
	severity        corralv1.Severity
	summary, advice string
}

var untold = verdict{note, "Valkey does not tell", "Check it in your provider's console, or let Corral's user run INFO, TIME and CLUSTER INFO."}

// Examine returns a finding for every check that applies. It names only the namespaces that show allows.
func Examine(facts Facts, show func(namespace string) bool) (findings []*corralv1.Finding) {
	add := func(check, node string, v verdict) { findings = append(findings, v.finding(check, node)) }
	if facts.Err != nil {
		add("store", "", away(facts.Err))
		// A shard's finding would say that the others serve.
		facts.Away = nil
	}
	for _, shard := range facts.Away {
		shard.Ledgers = slices.DeleteFunc(slices.Clone(shard.Ledgers), func(namespace string) bool { return !show(namespace) })
		add("shard", shard.Address, shardAway(shard))
	}
	for _, node := range facts.Report.Nodes {
		switch {
		case facts.Report.Embedded:
			add("store", "", verdict{note, "the embedded store: this server's own, and empty after a restart", "To run several servers, start each with --valkey."})
			add("memory", "", memory(node, "Raise --max-memory; when it is full, entries are evicted."))
			continue
		case node.Err != nil:
			said := facts.Err != nil && facts.Err.Error() == node.Err.Error()
			if !said && !slices.ContainsFunc(facts.Away, func(shard store.Shard) bool { return shard.Address == node.Address }) {
				add("store", node.Address, away(node.Err))
			}
			continue
		}
		add("store", node.Address, verdict{fine, cmp.Or(node.Version, "Valkey") + " answers", ""})
		add("maxmemory", node.Address, maxMemory(node))
		add("memory", node.Address, memory(node, "Raise maxmemory, add a shard, or shorten lifetimes."))
		add("eviction-policy", node.Address, evictionPolicy(node))
		add("evicted-keys", node.Address, evictedKeys(node))
		add("replicas", node.Address, replicas(node, int64(facts.Report.MinReplicas)))
		add("persistence", node.Address, persistence(node, facts.Report.TrustSnapshots))
		if node.Cluster {
			add("cluster", node.Address, cluster(node))
			add("full-coverage", node.Address, fullCoverage(node))
		}
		add("clock", node.Address, clock(node))
	}
	if facts.Purges > 0 {
		add("purges", "", purges(facts.Purges))
	}
	for _, v := range ledgers(facts, show) {
		add("ledger", "", v)
	}
	add("events", "", events(facts))
	return append(findings, Outboxes(facts.Outboxes)...)
}

func (v verdict) finding(check, node string) *corralv1.Finding {
	return &corralv1.Finding{Check: check, Node: node, Severity: v.severity, Summary: strings.ToValidUTF8(v.summary, "?"), Advice: v.advice}
}

func away(err error) verdict {
	if errors.Is(err, store.ErrUnsuitable) {
		return verdict{problem, err.Error(), "Use Valkey, or Redis 7.0 or later, and give Corral's user the permissions in docs/valkey.md. Meanwhile clients load from the origin."}
	}
	return verdict{problem, err.Error(), "Check that Valkey runs, and the address, password and TLS settings in --valkey. Meanwhile clients load from the origin."}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

func maxMemory(node store.Node) verdict {
	switch {
	case node.MaxBytes == nil:
		return untold
	case *node.MaxBytes == 0:
		return verdict{warning, "maxmemory is not set, so Valkey grows until it is killed", "Set maxmemory to about three quarters of the memory that Valkey may have."}
	default:
		return verdict{fine, "maxmemory is " + size(*node.MaxBytes), ""}
	}
}

// percentUsed is 0 if there is no limit or it is not known.
func percentUsed(node store.Node) float64 {
	if node.UsedBytes == nil || node.MaxBytes == nil || *node.MaxBytes == 0 {
		return 0
	}
	return 100 * float64(*node.UsedBytes) / float64(*node.MaxBytes)
}

func memory(node store.Node, advice string) verdict {
	switch {
	case node.UsedBytes == nil:
		return untold
	case node.MaxBytes == nil || *node.MaxBytes == 0:
		return verdict{fine, size(*node.UsedBytes) + " in use", ""}
	}
	summary := fmt.Sprintf("%s of %s in use (%.0f%%)", size(*node.UsedBytes), size(*node.MaxBytes), percentUsed(node))
	if percentUsed(node) > fullPercent {
		return verdict{warning, summary, advice}
	}
	return verdict{fine, summary, ""}
}

func evictionPolicy(node store.Node) verdict {
	const advice = "Set maxmemory-policy to allkeys-lru, or to volatile-lru if Valkey also holds data that must stay."
	switch policy := node.EvictionPolicy; {
	case policy == "":
		return untold
	case policy == "noeviction":
		return verdict{warning, "noeviction: once memory is full, no lease is granted and no value stored", advice}
	case strings.HasSuffix(policy, "-random"), policy == "volatile-ttl":
		return verdict{warning, policy + " evicts hot keys, live leases and tag ledgers as readily as cold keys", advice}
	default:
		return verdict{fine, policy, ""}
	}
}

func evictedKeys(node store.Node) verdict {
	switch {
	case node.EvictedKeys == nil:
		return untold
	case *node.EvictedKeys == 0:
		return verdict{fine, "no key has been evicted", ""}
	}
	summary := humanize.Comma(*node.EvictedKeys) + " evicted since Valkey started"
	if percentUsed(node) > fullPercent {
		return verdict{warning, summary, "Each costs a rebuild, and an evicted ledger costs every tagged value of its namespace. Raise maxmemory."}
	}
	return verdict{note, summary + "; there is room now", "If the number grows, raise maxmemory."}
}

func replicas(node store.Node, needed int64) verdict {
	if node.Replicas == nil {
		return untold
	}
	summary := fmt.Sprintf("%d connected; --min-replicas is %d", *node.Replicas, needed)
	switch {
	case *node.Replicas < needed:
		return verdict{problem, summary + ", so Invalidate and Put fail", "Bring a replica back, or lower --min-replicas."}
	case *node.Replicas == 0:
		return verdict{note, "no replica: losing this primary empties its part of the cache", "Add a replica if the origin cannot stand a cold start."}
	case needed == 0:
		return verdict{note, summary + ", so a failover can undo an invalidation", "If that matters, keep two replicas and pass --min-replicas 1."}
	case *node.Replicas == needed:
		return verdict{note, summary + ", so Invalidate and Put fail if one is lost", "Add a replica."}
	default:
		return verdict{fine, summary, ""}
	}
}

func clock(node store.Node) verdict {
	if node.ClockAhead == nil {
		return untold
	}
	summary := fmt.Sprintf("its clock and this server's differ by %v", node.ClockAhead.Abs().Round(time.Millisecond))
	if node.ClockAhead.Abs() > skewedClock {
		return verdict{warning, summary, "Run NTP on both hosts. Servers follow Valkey's clock, so a failover to a node with another time shifts every lifetime."}
	}
	return verdict{fine, summary, ""}
}

func events(facts Facts) verdict {
	summary := fmt.Sprintf("the event channel's round trip takes %v", facts.RoundTrip.Round(100*time.Microsecond))
	silent := fmt.Sprintf("no probe has come back for %v: L1 is off, and waiters poll", facts.Silence.Round(time.Second))
	switch {
	case slices.ContainsFunc(facts.Away, func(shard store.Shard) bool { return shard.HasChannel }):
		return verdict{problem, "the event channel's shard is away", "Bring that shard back."}
	case facts.Silence > silentChannel && facts.Err != nil:
		return verdict{problem, silent, "Put the store right first."}
	case facts.Silence > silentChannel:
		return verdict{problem, silent, "Check that Corral's user may run SPUBLISH and SSUBSCRIBE on corral:*, and that any proxy passes sharded pub/sub."}
	case facts.RoundTrip > slowRoundTrip:
		return verdict{warning, summary, "Waiters wake and L1 copies are dropped that late. Check the CPU of this server and of Valkey, and the network between them."}
	default:
		return verdict{fine, summary, ""}
	}
}
