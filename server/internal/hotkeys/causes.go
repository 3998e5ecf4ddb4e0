package hotkeys

import (
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

// maxCauses bounds the causes that a key tells apart. Further ones are counted by their reason alone.
const maxCauses = 8

type cause struct {
	why   leases.Why
	count uint64
}

// rebuild is a lease or a pass: what the record said of it, and what this server had last seen of its key.
type rebuild struct {
	why    leases.Why
	at     int64
	before last
}

// addRebuild counts a rebuild's cause, and returns its reason as far as that is known by now.
func (t *Table) addRebuild(c *counts, why leases.Why, now int64) leases.Reason {
	if c.unexplained != nil {
		earlier, _ := t.explain(c.namespace, *c.unexplained)
		c.addCause(earlier)
		c.unexplained = nil
	}
	r := rebuild{why, now, c.last}
	why, final := t.explain(c.namespace, r)
	if final {
		c.addCause(why)
	} else {
		c.unexplained = new(r)
	}
	if why.Reason == leases.Failing || why.Reason == leases.Uncacheable {
		c.last.repeats = why.Reason
	}
	return why.Reason
}

// explain adds what the store does not keep: who invalidated a tag, and what became of a record that is gone.
// An invalidation's event follows its write, so a busy key is often rebuilt first. The answer is then not final.
func (t *Table) explain(namespace string, r rebuild) (why leases.Why, final bool) {
	why = r.why
	why.MarkedAt = 0
	switch {
	case r.why.MarkedAt != 0:
		why.By, final = t.SenderOf(namespace, why.Tag, r.why.MarkedAt)
		return why, final
	case why.Reason != leases.Absent:
		return why, true
	case r.before.repeats != "":
		return leases.Why{Reason: r.before.repeats}, true
	case r.before.seenAt == 0:
		return why, true
	}
	if by, emptied := t.senders.find(t.hash(namespace, wholeNamespace), r.before.seenAt, min(r.at, r.before.freshUntil)); emptied {
		return leases.Why{Reason: leases.Invalidated, Scope: "namespace", By: by}, true
	}
	if r.at >= r.before.freshUntil {
		return leases.Why{Reason: leases.Expired}, true
	}
	return why, false
}

func (c *counts) addCause(why leases.Why) {
	place := func() int { return slices.IndexFunc(c.causes, func(known cause) bool { return known.why == why }) }
	if len(c.causes) >= maxCauses && place() < 0 {
		why = leases.Why{Reason: why.Reason}
	}
	if i := place(); i >= 0 {
		c.causes[i].count++
	} else {
		c.causes = append(c.causes, cause{why, 1})
	}
}

// reasons may name a cause twice, which hotrank adds up.
func (t *Table) reasons(c *counts) (reasons []*corralv1.RebuildReason) {
	add := func(why leases.Why, count uint64) {
		reasons = append(reasons, &corralv1.RebuildReason{Reason: string(why.Reason), Scope: why.Scope, Tag: why.Tag, By: why.By, Count: count})
	}
	for _, known := range c.causes {
		add(known.why, known.count)
	}
	if c.unexplained != nil {
		why, _ := t.explain(c.namespace, *c.unexplained)
		add(why, 1)
	}
	return reasons
}
