package record

import (
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

// A provisional value counts as soft-invalidated from a known time on, and so must
// whatever is built from it (P8). In this file that time is an end, and 0 is none.

// earlier is the first of two ends.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// timeTo is an end as the API gives it.
func timeTo(end, now int64) *uint64 {
	if end == 0 {
		return nil
	}
	return new(refresh.Between(now, end))
}

// keySettles is the end of the key's settle time, if a lease was granted before it.
func (r *Record) keySettles(grantedAt int64) int64 {
	if grantedAt < r.SettleUntil {
		return r.SettleUntil
	}
	return 0
}

// tagsSettle is the first end of a settle time that a lease was granted before.
func tagsSettle(tags []string, grantedAt int64, restamped bool, ledger store.Ledger) (first int64) {
	for _, tag := range tags {
		if end := ledger.Marks[tag].SettleUntil; grantedAt < end {
			first = earlier(first, end)
		}
	}
	// A trimmed settle mark lifts the floor to its end, so the floor stands in for it,
	// whatever its tag. Only a floor that was in the future at the grant has any effect.
	if end := int64(ledger.Floor / 1000); grantedAt < end && len(tags) > 0 && !restamped {
		first = earlier(first, end)
	}
	return first
}

// provisionalEnd is the end of the record's value. The key's settle time is read
// again because a server of the first release stores no end.
func (r *Record) provisionalEnd(ledger store.Ledger) int64 {
	value := r.Value
	end := value.GetProvisionalUntil()
	if value.RebuildMs == nil {
		return end
	}
	grantedAt := value.StoredAt - int64(*value.RebuildMs)
	return earlier(end, earlier(r.keySettles(grantedAt), tagsSettle(value.Tags, grantedAt, value.Restamped, ledger)))
}

// endAt makes a value provisional until end, if that is not 0.
func endAt(value *stored.Value, end int64) {
	if end != 0 {
		value.ProvisionalUntil, value.FreshMs = &end, min(value.FreshMs, refresh.Between(value.StoredAt, end))
	}
}

// merelyExpired reports whether only time has ended the value's freshness. A server
// of the first release may have shortened a value's life without storing why, so its
// values never qualify.
func (r *Record) merelyExpired(s standing, now int64) bool {
	return s.period != refresh.Fresh && s.fence == unfenced && r.Value.ProvisionalUntil != nil && (s.provisional == 0 || now < s.provisional)
}
