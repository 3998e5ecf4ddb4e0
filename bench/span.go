package main

import (
	"slices"
	"sync"
	"time"
)

// span is the time that a read or a query took.
type span struct{ start, end time.Time }

func (s span) seconds() float64 { return s.end.Sub(s.start).Seconds() }

// meter collects spans.
type meter struct {
	mu    sync.Mutex
	spans []span
}

func (m *meter) since(start time.Time) {
	end := time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spans = append(m.spans, span{start, end})
}

func (m *meter) all() []span {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.spans)
}

func byStart(a, b span) int { return a.start.Compare(b.start) }

// peak is the largest number of spans that overlap.
func peak(spans []span) (most int) {
	var open []span
	for _, next := range slices.SortedFunc(slices.Values(spans), byStart) {
		open = append(slices.DeleteFunc(open, func(s span) bool { return !s.end.After(next.start) }), next)
		most = max(most, len(open))
	}
	return most
}
