// Package hotrank adds up the counts of hot keys, and orders them by the time that the origin spent.
package hotrank

import (
	"cmp"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

type name struct{ namespace, key string }

// Rank adds up the rows of each key, works out the estimates, and returns the costliest keys. Of a key's
// rebuild times it takes the last that is known. Its result may be ranked again, and it changes no row.
func Rank(rows []*corralv1.HotKey, limit int) (keys []*corralv1.HotKey) {
	byName := make(map[name]*corralv1.HotKey, len(rows))
	for _, row := range rows {
		sum := byName[name{row.Namespace, row.Key}]
		if sum == nil {
			sum = &corralv1.HotKey{Namespace: row.Namespace, Key: row.Key}
			byName[name{row.Namespace, row.Key}], keys = sum, append(keys, sum)
		}
		add(sum, row)
	}
	for _, key := range keys {
		estimate(key)
		slices.SortFunc(key.Why, func(a, b *corralv1.RebuildReason) int {
			return cmp.Or(cmp.Compare(b.Count, a.Count), compareCauses(a, b))
		})
	}
	slices.SortFunc(keys, func(a, b *corralv1.HotKey) int {
		return cmp.Or(cmp.Compare(b.OriginMs, a.OriginMs), cmp.Compare(b.Misses, a.Misses), cmp.Compare(b.Hits, a.Hits),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key))
	})
	return keys[:min(limit, len(keys))]
}

// add leaves in sum.OriginMs only the time of leases that have ended.
func add(sum, row *corralv1.HotKey) {
	sum.Hits += row.Hits
	sum.Misses += row.Misses
	sum.Waiters += row.Waiters
	sum.Rebuilds += row.Rebuilds
	sum.RebuildsAvoided += row.RebuildsAvoided
	sum.Refused += row.Refused
	sum.Passes += row.Passes
	sum.Timed += row.Timed
	sum.Failures += row.Failures
	sum.Uncacheable += row.Uncacheable
	sum.OriginMs += row.OriginMs - row.EstimatedMs - row.RunningMs
	sum.RunningMs += row.RunningMs
	sum.RebuildMs = cmp.Or(row.RebuildMs, sum.RebuildMs)
	for _, why := range row.Why {
		if i := slices.IndexFunc(sum.Why, func(known *corralv1.RebuildReason) bool { return compareCauses(known, why) == 0 }); i >= 0 {
			sum.Why[i].Count += why.Count
		} else {
			sum.Why = append(sum.Why, &corralv1.RebuildReason{Reason: why.Reason, Scope: why.Scope, Tag: why.Tag, By: why.By, Count: why.Count})
		}
	}
}

func compareCauses(a, b *corralv1.RebuildReason) int {
	return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Scope, b.Scope), cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.By, b.By))
}

// estimate works from sums, because a lease may be granted, ended and waited for on three different servers.
func estimate(key *corralv1.HotKey) {
	mean := float64(key.RebuildMs)
	if key.Timed > 0 {
		mean = float64(key.OriginMs) / float64(key.Timed)
	}
	key.EstimatedMs, key.SavedMs = uint64(mean*float64(key.Passes)), uint64(mean*float64(key.RebuildsAvoided))
	key.OriginMs += key.EstimatedMs + key.RunningMs

	known := key.Timed + min(key.RunningMs, 1)
	if key.Timed > 0 || key.RebuildMs > 0 {
		known += key.Passes
	}
	key.Untimed = key.Rebuilds - min(key.Rebuilds, known)
}
