package refresh

// Period is where a value is in its lifetime. A later period is a smaller number.
type Period int

// The periods, from last to first.
const (
	Gone Period = iota
	StaleIfError
	Stale
	Fresh
)

// Lifetime holds the end of each period, in Unix milliseconds.
type Lifetime struct {
	FreshUntil, StaleUntil, GoneAt int64
}

// NewLifetime lays the periods end to end from start.
func NewLifetime(start int64, fresh, stale, staleIfError uint64) Lifetime {
	freshUntil := start + int64(fresh)
	staleUntil := freshUntil + int64(stale)
	return Lifetime{freshUntil, staleUntil, staleUntil + int64(staleIfError)}
}

// Period is the period at now.
func (l Lifetime) Period(now int64) Period {
	switch {
	case now < l.FreshUntil:
		return Fresh
	case now < l.StaleUntil:
		return Stale
	case now < l.GoneAt:
		return StaleIfError
	default:
		return Gone
	}
}

// Left is how much of each period remains at now.
func (l Lifetime) Left(now int64) (fresh, stale, staleIfError uint64) {
	return Between(now, l.FreshUntil),
		Between(max(now, l.FreshUntil), l.StaleUntil),
		Between(max(now, l.StaleUntil), l.GoneAt)
}

// CutShort ends freshness no later than end, and moves the later periods up with it.
func (l Lifetime) CutShort(end int64) Lifetime {
	cut := max(0, l.FreshUntil-end)
	return Lifetime{l.FreshUntil - cut, l.StaleUntil - cut, l.GoneAt - cut}
}

// Softened ends freshness no later than now, and leaves the other ends where they are.
func (l Lifetime) Softened(now int64) Lifetime {
	l.FreshUntil = min(l.FreshUntil, now)
	return l
}

// Between is the time from one instant to another, or 0 if that is negative,
// as it can be when two servers' clocks differ.
func Between(from, to int64) uint64 {
	return uint64(max(0, to-from))
}
