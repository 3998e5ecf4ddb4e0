package main

import corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"

// topKey is a corralv1.HotKey with its zeros, and with numbers that are not strings.
type topKey struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
	// CostMs is what the origin would have spent if every miss had been a rebuild.
	CostMs          uint64                    `json:"cost_ms"`
	RebuildMs       uint64                    `json:"rebuild_ms"`
	Hits            uint64                    `json:"hits"`
	Misses          uint64                    `json:"misses"`
	Waiters         uint64                    `json:"waiters"`
	Rebuilds        uint64                    `json:"rebuilds"`
	RebuildsAvoided uint64                    `json:"rebuilds_avoided"`
	Refused         uint64                    `json:"refused"`
	OriginMs        uint64                    `json:"origin_ms"`
	RunningMs       uint64                    `json:"running_ms"`
	EstimatedMs     uint64                    `json:"estimated_ms"`
	SavedMs         uint64                    `json:"saved_ms"`
	Timed           uint64                    `json:"timed"`
	Untimed         uint64                    `json:"untimed"`
	Passes          uint64                    `json:"passes"`
	Failures        uint64                    `json:"failures"`
	Uncacheable     uint64                    `json:"uncacheable"`
	Why             []*corralv1.RebuildReason `json:"why"`
}

type topFinding struct {
	*corralv1.Finding
	Severity string `json:"severity"`
}

func (r ranking) forJSON() map[string]any {
	keys, findings := []topKey{}, []topFinding{}
	for _, k := range r.keys {
		keys = append(keys, topKey{
			k.Namespace, k.Key, k.Misses * k.RebuildMs, k.RebuildMs, k.Hits, k.Misses, k.Waiters, k.Rebuilds, k.RebuildsAvoided, k.Refused,
			k.OriginMs, k.RunningMs, k.EstimatedMs, k.SavedMs, k.Timed, k.Untimed, k.Passes, k.Failures, k.Uncacheable,
			append([]*corralv1.RebuildReason{}, k.Why...),
		})
	}
	for _, finding := range r.findings {
		findings = append(findings, topFinding{finding, severityOf(finding)})
	}
	return map[string]any{"servers": r.counted(), "server_states": r.servers, "window_ms": r.windowMs, "keys": keys, "findings": findings}
}
