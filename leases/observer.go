package leases

import (
	"context"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Observer hears what a Coordinator's callers cannot see in its results. Its
// methods run on the calls' paths, so they must be quick, and keep no slice.
type Observer interface {
	// Waiting is called when an Acquire begins to wait, and done when it stops.
	Waiting(ctx context.Context, namespace string) (done func())
	// Acquired gets an Acquire's results. waited is nil if no request waited.
	Acquired(namespace string, requests []*corralv1.AcquireLeaseRequest, results []Result[*corralv1.AcquireLeaseResponse], waited []bool)
	// Failed is called for each failed rebuild that counts towards a back-off.
	Failed(namespace string, disconnected bool)
	// BrokeCycle is called for each key that is answered PASS to end a cycle of waits.
	BrokeCycle(namespace string)
}

type noObserver struct{}

func (noObserver) Waiting(context.Context, string) func() { return func() {} }

func (noObserver) Acquired(string, []*corralv1.AcquireLeaseRequest, []Result[*corralv1.AcquireLeaseResponse], []bool) {
}

func (noObserver) Failed(string, bool) {}

func (noObserver) BrokeCycle(string) {}
