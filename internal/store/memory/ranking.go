package memory

import "container/heap"

// ranking is a set of keys with a score each, that yields the lowest first.
type ranking[K comparable] struct {
	ranks map[K]*rank[K]
	order rankHeap[K]
}

type rank[K comparable] struct {
	key   K
	score int64
	index int
}

func newRanking[K comparable]() *ranking[K] {
	return &ranking[K]{ranks: map[K]*rank[K]{}}
}

func (r *ranking[K]) len() int { return len(r.order) }

// score is 0 for an absent key.
func (r *ranking[K]) score(key K) int64 {
	if found := r.ranks[key]; found != nil {
		return found.score
	}
	return 0
}

// raise gives key the score, unless it has a higher one.
func (r *ranking[K]) raise(key K, score int64) (added bool) {
	found := r.ranks[key]
	if found == nil {
		r.ranks[key] = &rank[K]{key: key, score: score}
		heap.Push(&r.order, r.ranks[key])
		return true
	}
	found.score = max(found.score, score)
	heap.Fix(&r.order, found.index)
	return false
}

func (r *ranking[K]) remove(key K) {
	if found := r.ranks[key]; found != nil {
		heap.Remove(&r.order, found.index)
		delete(r.ranks, key)
	}
}

// lowest needs a ranking that is not empty.
func (r *ranking[K]) lowest() (key K, score int64) {
	return r.order[0].key, r.order[0].score
}

// reaches reports whether some score is at most limit.
func (r *ranking[K]) reaches(limit int64) bool {
	return len(r.order) > 0 && r.order[0].score <= limit
}

type rankHeap[K comparable] []*rank[K]

func (h *rankHeap[K]) Len() int           { return len(*h) }
func (h *rankHeap[K]) Less(i, j int) bool { return (*h)[i].score < (*h)[j].score }

func (h *rankHeap[K]) Swap(i, j int) {
	ranks := *h
	ranks[i], ranks[j] = ranks[j], ranks[i]
	ranks[i].index, ranks[j].index = i, j
}

func (h *rankHeap[K]) Push(pushed any) {
	r := pushed.(*rank[K])
	r.index = len(*h)
	*h = append(*h, r)
}

func (h *rankHeap[K]) Pop() any {
	ranks := *h
	last := ranks[len(ranks)-1]
	ranks[len(ranks)-1] = nil
	*h = ranks[:len(ranks)-1]
	return last
}
