package record

import (
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

// Moment is all that a rule knows of the world beyond its record and request.
type Moment struct {
	// Now is in Unix milliseconds.
	Now int64
	// Ledger was read after the request arrived, and covers the tags of the
	// record's value and of the request.
	Ledger store.Ledger
	// Random is a fresh draw for each use of a rule.
	Random uint64
}

// version turns the draw into an entry's version: nonzero, and 63 bits for
// languages without unsigned integers.
func (m Moment) version() uint64 { return max(1, m.Random>>1) }

// fraction turns the draw into a number in [0, 1).
func (m Moment) fraction() float64 { return float64(m.Random>>11) / (1 << 53) }

func (m Moment) stamp() *stored.Stamp {
	return &stored.Stamp{Incarnation: m.Ledger.Incarnation, Counter: m.Ledger.Counter}
}

// fence is the strongest invalidation that covers a value.
type fence int

const (
	unfenced fence = iota
	softFence
	hardFence
)

// standing is what a record's value is good for at one moment.
type standing struct {
	fence  fence
	life   refresh.Lifetime
	period refresh.Period
	// provisional is when the value comes to count as soft-invalidated; 0 for never.
	provisional int64
}

func lifetimeOf(value *stored.Value) refresh.Lifetime {
	return refresh.NewLifetime(value.StoredAt, value.FreshMs, value.StaleMs, value.StaleIfErrorMs)
}

// judge applies fences, then the clock, to the record's value.
func (r *Record) judge(m Moment) standing {
	if r.Value == nil {
		return standing{}
	}
	s := standing{fence: max(r.keyFence(), tagFence(r.Value, m.Ledger)), life: lifetimeOf(r.Value), provisional: r.provisionalEnd(m.Ledger)}
	switch s.fence {
	case hardFence:
		return s
	case softFence:
		s.life = s.life.Softened(m.Now)
	case unfenced:
		if s.provisional != 0 {
			s.life = s.life.CutShort(max(s.provisional, r.Value.StoredAt))
		}
	}
	s.period = s.life.Period(m.Now)
	return s
}

// keyFence is fencing rule 3.
func (r *Record) keyFence() fence {
	switch {
	case r.Filled <= r.HardFence:
		return hardFence
	case r.Filled <= r.SoftFence:
		return softFence
	default:
		return unfenced
	}
}

// tagFence is fencing rule 5.
func tagFence(value *stored.Value, ledger store.Ledger) fence {
	if len(value.Tags) == 0 {
		return unfenced
	}
	counter := value.Stamp.GetCounter()
	if ledger.Incarnation == 0 || value.Stamp.GetIncarnation() != ledger.Incarnation || counter < ledger.Floor {
		return hardFence
	}
	strongest := unfenced
	for _, tag := range value.Tags {
		switch mark := ledger.Marks[tag]; {
		case mark.Hard > counter:
			return hardFence
		case mark.Soft > counter:
			strongest = softFence
		}
	}
	return strongest
}

var freshnessOf = [...]corralv1.Freshness{
	refresh.Fresh:        corralv1.Freshness_FRESHNESS_FRESH,
	refresh.Stale:        corralv1.Freshness_FRESHNESS_STALE,
	refresh.StaleIfError: corralv1.Freshness_FRESHNESS_STALE_IF_ERROR,
}

// Entry describes the value, whatever its freshness; nil if it is not servable
// or was not loaded whole.
func (r *Record) Entry(m Moment) *corralv1.Entry {
	if !r.HasBytes() {
		return nil
	}
	return r.entry(r.judge(m), m.Now)
}

// entry describes the value as it stands; nil if it is not servable.
func (r *Record) entry(s standing, now int64) *corralv1.Entry {
	if s.period == refresh.Gone {
		return nil
	}
	entry := &corralv1.Entry{
		Value:     r.Bytes,
		NotFound:  r.Value.NotFound,
		Version:   r.Value.Version,
		Freshness: freshnessOf[s.period],
		AgeMs:     refresh.Between(r.Value.StoredAt, now),
		RebuildMs: r.Value.GetRebuildMs(),
		Tags:      r.Value.Tags,
		Counter:   r.Value.Counter,

		Expired:       r.merelyExpired(s, now),
		ProvisionalMs: timeTo(s.provisional, now),
	}
	entry.FreshForMs, entry.StaleForMs, entry.StaleIfErrorForMs = s.life.Left(now)
	return entry
}
