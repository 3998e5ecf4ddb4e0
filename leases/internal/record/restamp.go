package record

import "github.com/corral-cache/corral/refresh"

// NeedsRestamp reports whether the value is valid, but on its way to the ledger's floor.
func (r *Record) NeedsRestamp(m Moment) bool {
	value := r.Value
	return len(value.GetTags()) > 0 && value.Stamp.GetCounter() < m.Ledger.Watermark &&
		tagFence(value, m.Ledger) == unfenced && r.judge(m).period != refresh.Gone
}

// Restamp moves the value's stamp up to the ledger's counter, if it needs that. None
// of its tags was invalidated in between, so its standing is the same at either stamp.
// The settle marks that make it provisional may then be trimmed, so their end is kept in it.
func (r *Record) Restamp(m Moment) bool {
	if !r.NeedsRestamp(m) {
		return false
	}
	value := r.Value
	endAt(value, r.provisionalEnd(m.Ledger))
	value.Stamp, value.Restamped = m.stamp(), true
	return true
}
