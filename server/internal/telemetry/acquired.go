package telemetry

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync/atomic"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
	"github.com/corral-cache/corral/server/internal/hotkeys"
)

// Acquired implements leases.Observer.
func (r *Recorder) Acquired(namespace string, acquired leases.Acquired) {
	var outcomes [len(outcomeLabels)]int
	var requests uint64
	n, granted := r.namespace(namespace), make([]keyToken, 0, usualBatch)
	for i, result := range acquired.Results {
		request, outcome := acquired.Requests[i], result.Response.GetOutcome()
		outcomes[outcome]++
		waited := acquired.Waited != nil && acquired.Waited[i]
		if outcome == corralv1.Outcome_OUTCOME_HIT && !waited && request.WaitToken == "" {
			r.HotKeys.Hits(namespace, request.Key, 1, result.Response.Entry)
			requests++
			continue
		}
		if outcome == corralv1.Outcome_OUTCOME_GRANTED {
			granted = append(granted, keyToken{request.Key, result.Response.LeaseToken})
		}
		miss := hotkeys.Miss{First: request.WaitToken == "" && !request.Insist, Waited: waited, Entry: result.Response.GetEntry()}
		if acquired.Whys != nil {
			miss.Why = acquired.Whys[i]
		}
		if r.judge(&miss, acquired, i) {
			r.countMiss(n, namespace, request.Key, miss)
			if miss.First {
				requests++
			}
		}
	}
	r.leased.add(namespace, granted)
	for outcome, count := range outcomes {
		if count > 0 {
			n.outcomes[outcome].Add(float64(count))
		}
	}
	r.history.requests.Add(requests)
}

// judge says what an answer means for its caller, and reports whether it counts at all. A caller may
// ask several times: first without waiting, then with a wait token, again after a refusal, and at last insisting.
func (r *Recorder) judge(miss *hotkeys.Miss, acquired leases.Acquired, i int) (counts bool) {
	request, result := acquired.Requests[i], acquired.Results[i]
	if result.Err != nil {
		return r.judgeError(miss, request, result.Err)
	}
	if r.refusedIDs.has(request.RequestId) {
		miss.First, miss.Waited = false, false
	}
	switch outcome := result.Response.Outcome; outcome {
	case corralv1.Outcome_OUTCOME_GRANTED, corralv1.Outcome_OUTCOME_PASS:
		miss.Pass = outcome == corralv1.Outcome_OUTCOME_PASS
		return miss.Why != nil
	case corralv1.Outcome_OUTCOME_FAILING:
		miss.Refused = true
		r.history.heldBack.Add(1)
	case corralv1.Outcome_OUTCOME_BUSY:
		// A batch that has a grant stops waiting, and its caller asks again for the rest.
		miss.Refused = miss.Waited && !slices.ContainsFunc(acquired.Results, func(other leases.Result[*corralv1.AcquireLeaseResponse]) bool {
			return other.Response.GetOutcome() == corralv1.Outcome_OUTCOME_GRANTED
		})
		if miss.Refused {
			r.history.gaveUp.Add(1)
		}
		// Without a token, the caller's next request cannot be told from a first one, and counts instead.
		return miss.Refused || result.Response.WaitToken != ""
	default:
		// A stale-if-error entry that comes with a token is only a spare, until the wait for better has run out.
		miss.Avoided = miss.Waited || result.Response.WaitToken == ""
	}
	return true
}

func (r *Recorder) judgeError(miss *hotkeys.Miss, request *corralv1.AcquireLeaseRequest, err error) (counts bool) {
	tooMany := errors.Is(err, leases.ErrTooManyWaiters)
	if tooMany {
		r.waitersRefused.Add(1)
	}
	// These callers have gone, will be answered elsewhere, or sent nonsense.
	for _, other := range []error{context.Canceled, leases.ErrStopping, leases.ErrFetchSingly, leases.ErrBadWaitToken} {
		if errors.Is(err, other) {
			return miss.Waited && !errors.Is(err, leases.ErrStopping)
		}
	}
	if r.refusedIDs.has(request.RequestId) {
		return false
	}
	r.refusedIDs.add(request.RequestId)
	r.history.refused.Add(1)
	if tooMany {
		r.history.refusedWaiters.Add(1)
	}
	miss.Refused, miss.Waited = true, miss.Waited && !tooMany
	return true
}

func (r *Recorder) countMiss(n *namespace, namespace, key string, miss hotkeys.Miss) {
	if reason := r.HotKeys.Missed(namespace, key, miss); reason != "" {
		n.rebuilds[reason].Inc()
		r.history.rebuilds.Add(1)
	}
	if miss.Refused {
		n.refused.Inc()
	}
	if miss.Avoided {
		n.avoided.Inc()
		r.history.avoided.Add(1)
	}
}

// requestIDs remembers some thousands of recent ids, so that a retry is not taken for another caller.
type requestIDs struct {
	seed   maphash.Seed
	hashes [8192]atomic.Uint64
}

func (ids *requestIDs) place(id string) (*atomic.Uint64, uint64) {
	hash := maphash.String(ids.seed, id)
	return &ids.hashes[hash%uint64(len(ids.hashes))], hash
}

func (ids *requestIDs) add(id string) {
	place, hash := ids.place(id)
	place.Store(hash)
}

func (ids *requestIDs) has(id string) bool {
	place, hash := ids.place(id)
	return id != "" && place.Load() == hash
}
