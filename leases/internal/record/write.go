package record

import (
	"errors"
	"strconv"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/refresh"
)

const (
	defaultJitter = 0.1
	// invalidationLife is how long an operator can still see what ended a value.
	invalidationLife = 5 * 60_000
)

// Why an increment is refused.
var (
	ErrNoPolicy   = errors.New("policy is required to start a counter")
	ErrNotANumber = errors.New("the key's value is not a 64-bit decimal integer")
	ErrOverflow   = errors.New("the sum does not fit in 64 bits")
)

func newValue(policy *corralv1.Policy, tags []string, stamp *stored.Stamp, m Moment) *stored.Value {
	jitter := defaultJitter
	if policy.Jitter != nil {
		jitter = *policy.Jitter
	}
	value := &stored.Value{
		Version:        m.version(),
		StoredAt:       m.Now,
		FreshMs:        refresh.Jitter(policy.TtlMs, jitter, m.fraction()),
		StaleMs:        policy.StaleMs,
		StaleIfErrorMs: policy.StaleIfErrorMs,

		ProvisionalUntil: new(int64(0)),
	}
	if len(tags) > 0 {
		value.Tags, value.Stamp = tags, stamp
	}
	return value
}

// Invalidate is fencing rule 2. It leaves the lease and the back-off alone, or a
// key that is written often would stampede. It reports whether there was a
// servable value.
func (r *Record) Invalidate(request *corralv1.InvalidateRequest, by string, m Moment) bool {
	before := r.judge(m)
	if request.Soft {
		r.SoftFence = r.Newest
	} else {
		r.HardFence = r.Newest
	}
	if request.SettleMs > 0 {
		r.SettleUntil = max(r.SettleUntil, m.Now+int64(request.SettleMs))
	}
	r.PassUntil = 0

	keepUntil := max(r.Invalidation.GetKeepUntil(), min(before.life.GoneAt, m.Now+invalidationLife))
	if request.All {
		// Whoever empties a namespace wants its memory back.
		keepUntil, r.Receipts = 0, nil
	}
	r.Invalidation = &stored.Invalidation{At: m.Now, Soft: request.Soft, All: request.All, By: by, KeepUntil: keepUntil}
	return before.period != refresh.Gone
}

// overwrite is fencing rule 6. A live lease stays with its holder.
func (r *Record) overwrite(value *stored.Value, bytes []byte) {
	r.HardFence = r.Newest
	r.Newest++
	r.setValue(r.Newest, value, bytes)
}

// Put stores a value without a lease. A retry gets its first answer.
func (r *Record) Put(request *corralv1.PutRequest, writer string, m Moment) *corralv1.PutResponse {
	if receipt := r.receipt(request.RequestId); receipt != nil {
		return &corralv1.PutResponse{Stored: true, Version: uint64(receipt.Answer)}
	}
	if request.IfVersion != nil {
		var servable uint64
		s := r.judge(m)
		if s.period != refresh.Gone {
			servable = r.Value.Version
		}
		if *request.IfVersion != servable || (servable != 0 && s.fence != unfenced) {
			return &corralv1.PutResponse{Version: servable}
		}
	}
	value := newValue(request.Policy, request.Tags, m.stamp(), m)
	value.NotFound, value.Writer = request.NotFound, writer
	r.overwrite(value, request.Value)
	r.addReceipt(request.RequestId, int64(value.Version), false, m)
	return &corralv1.PutResponse{Stored: true, Version: value.Version}
}

// Increment returns the new number, and whether clients may hold a copy of what
// it replaced. It needs the record's bytes, if they are small.
func (r *Record) Increment(request *corralv1.IncrementRequest, writer string, m Moment) (sum int64, overwrote bool, err error) {
	if receipt := r.receipt(request.RequestId); receipt != nil {
		// The first attempt may have replaced a copied value, and failed before it told anyone.
		return receipt.Answer, true, nil
	}
	if request.Retry && r.mayHaveForgotten() {
		return 0, false, ErrInDoubt
	}
	// Only a counter is never copied. A value that is missing may have been evicted.
	overwrote = !r.Value.GetCounter()
	var value *stored.Value
	// Counting on from a stale number would make it fresh again.
	if s := r.judge(m); s.period == refresh.Fresh && !r.Value.NotFound {
		if sum, err = add(r.Bytes, request.Delta); err != nil {
			return 0, false, err
		}
		value = r.Value
		value.Version, value.RebuildMs = m.version(), nil
		endAt(value, s.provisional)
	} else {
		if request.Policy == nil {
			return 0, false, ErrNoPolicy
		}
		value, sum = newValue(request.Policy, request.Tags, m.stamp(), m), request.Delta
	}
	value.Counter, value.Writer = true, writer
	r.overwrite(value, strconv.AppendInt(nil, sum, 10))
	r.addReceipt(request.RequestId, sum, request.Retry, m)
	return sum, overwrote, nil
}

func add(text []byte, delta int64) (int64, error) {
	number, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, ErrNotANumber
	}
	sum := number + delta
	if (sum > number) != (delta > 0) {
		return 0, ErrOverflow
	}
	return sum, nil
}
