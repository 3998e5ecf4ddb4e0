package server_test

import (
	"strconv"
	"testing"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store/memory"
	"github.com/corral-cache/corral/server"
)

// leaseMany takes leases on some keys in one call.
func (r *rig) leaseMany(prefix string, keys int) (leases []*corralv1.Lease) {
	batch := &corralv1.BatchAcquireLeaseRequest{}
	for i := range keys {
		batch.Requests = append(batch.Requests, &corralv1.AcquireLeaseRequest{Key: prefix + strconv.Itoa(i), LeaseTtlMs: 600_000})
	}
	for i, result := range succeed(r.BatchAcquireLease(r.t.Context(), batch)).Results {
		leases = append(leases, &corralv1.Lease{Key: batch.Requests[i].Key, LeaseToken: result.GetResponse().LeaseToken})
	}
	return leases
}

func (r *rig) fail(leases []*corralv1.Lease) {
	for _, lease := range leases {
		succeed(r.ReleaseLease(r.t.Context(), &corralv1.ReleaseLeaseRequest{Key: lease.Key, LeaseToken: lease.LeaseToken, Failure: &corralv1.Failure{Message: "down"}}))
	}
}

func TestFailedRebuildsDoNotHideOneThatIsStuck(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Options{})
	r.leaseMany("stuck", 500)
	r.fail(r.leaseMany("a", 500))
	r.fail(r.leaseMany("b", 500))
	r.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 500 && s.LeasesKnown })
}

func TestMoreLeasesThanAServerFollowsAreUnknownUntilTheyEnd(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Options{})
	leases := append(r.leaseMany("a", 600), r.leaseMany("b", 600)...)
	r.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 1000 && s.LeasesUnknown == 200 && !s.LeasesKnown })
	r.fail(leases)
	r.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 0 && s.LeasesKnown })
}

func TestALateFillDoesNotHideTheNextRebuild(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Options{})
	late := succeed(r.AcquireLease(t.Context(), &corralv1.AcquireLeaseRequest{Key: "k", LeaseTtlMs: 100})).LeaseToken
	r.lease("k")
	if err := r.fill("k", late, nil); err != nil {
		t.Fatal(err)
	}
	r.statusWhen(func(s pageStatus) bool { return s.LeaseCount == 1 })
}

func TestALeaseStillShowsWhenItsHolderMovesToAnotherServer(t *testing.T) {
	t.Parallel()
	shared := memory.New(memory.Options{})
	stops, stays := newRig(t, server.Options{Store: shared}), newRig(t, server.Options{Store: shared})
	leases := stops.leaseMany("k", 1)
	stops.server.Shutdown(t.Context())
	if err := firstOf(stays.HoldLease(t.Context(), &corralv1.HoldLeaseRequest{Leases: leases})); err != nil {
		t.Fatal(err)
	}
	stays.statusWhen(func(s pageStatus) bool {
		return s.LeaseCount == 1 && s.LeasesKnown && len(s.HotKeys) == 1 && s.HotKeys[0].RunningMs > 0
	})
}
