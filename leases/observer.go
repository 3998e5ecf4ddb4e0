package leases

import (
	"context"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases/internal/record"
)

// Observer hears what a Coordinator's callers cannot see in its results. Its
// methods run on the calls' paths, so they must be quick, and keep no slice.
type Observer interface {
	// Waiting is called when an Acquire begins to wait, and done when it stops.
	Waiting(ctx context.Context, namespace string) (done func())
	// Acquired gets what an Acquire came to.
	Acquired(namespace string, acquired Acquired)
	// Rebuilt is called for each lease that this server ends.
	Rebuilt(namespace string, rebuild Rebuild)
	// Failed is called for each failed rebuild that counts towards a back-off.
	Failed(namespace string, disconnected bool)
	// BrokeCycle is called for each key that is answered PASS to end a cycle of waits.
	BrokeCycle(namespace string)
}

// Acquired has an Acquire's requests, and at the same places what became of them.
type Acquired struct {
	Requests []*corralv1.AcquireLeaseRequest
	Results  []Result[*corralv1.AcquireLeaseResponse]
	// Waited is nil if no request waited.
	Waited []bool
	// Whys is set for each new lease or pass, and so not for a retry that is given its lease again.
	// It is nil if there is none.
	Whys []*Why
}

type (
	// Why explains a lease or a pass.
	Why = record.Why
	// Reason is the main part of a Why.
	Reason = record.Reason
)

// The reasons.
const (
	Expired     = record.Expired
	Early       = record.Early
	Invalidated = record.Invalidated
	Absent      = record.Absent
	Failing     = record.Failing
	Uncacheable = record.Uncacheable
)

// End is how a lease ended.
type End int

// The ends. A lease is Released if its holder gave it up, or its hold ran out.
const (
	EndFilled End = iota
	EndFailed
	EndUncacheable
	EndReleased
)

// Rebuild is a lease that has ended.
type Rebuild struct {
	Key, Token string
	End        End
	record.Spent
	// FreshForMs is the fresh time of the value that it stored, if any.
	FreshForMs uint64
}

type noObserver struct{}

func (noObserver) Waiting(context.Context, string) func() { return func() {} }

func (noObserver) Acquired(string, Acquired) {}

func (noObserver) Rebuilt(string, Rebuild) {}

func (noObserver) Failed(string, bool) {}

func (noObserver) BrokeCycle(string) {}

// whysOf is Acquired.Whys.
func whysOf(wants []want) (whys []*Why) {
	for i := range wants {
		if wants[i].why != nil {
			if whys == nil {
				whys = make([]*Why, len(wants))
			}
			whys[i] = wants[i].why
		}
	}
	return whys
}
