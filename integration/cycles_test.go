package integration_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestACycleAcrossServersAndNamespacesEndsWithOnePass(t *testing.T) {
	t.Parallel()
	on(t, func(t *testing.T, s *site) {
		const length = 7
		ring, stubs := make([]*corralv1.Lease, length), make([]corralv1.CacheServiceClient, length)
		for i := range ring {
			ring[i], stubs[i] = &corralv1.Lease{Namespace: fmt.Sprint(s.namespace, ".", i%2), Key: fmt.Sprint("k", i)}, s.stub(i)
			grant, err := stubs[i].AcquireLease(t.Context(), &corralv1.AcquireLeaseRequest{
				Namespace: ring[i].Namespace, Key: ring[i].Key, LeaseTtlMs: uint64(longLease.Milliseconds()),
			})
			need(t, err)
			ring[i].LeaseToken = grant.LeaseToken
		}
		before := s.brokenCycles()
		var passes atomic.Int64
		within(t, 2*time.Second+promptly, "the cycle to end", background(t, func() {
			together(length, func(i int) {
				own, next := ring[i], ring[(i+1)%length]
				answer, err := stubs[i].BatchAcquireLease(t.Context(), &corralv1.BatchAcquireLeaseRequest{
					Namespace: next.Namespace, Holding: []*corralv1.Lease{own},
					Requests: []*corralv1.AcquireLeaseRequest{{Key: next.Key, WaitMs: new(uint64(ample.Milliseconds())), Beta: new(0.0)}},
				})
				if err == nil {
					_, err = stubs[i].Fill(t.Context(), &corralv1.FillRequest{Namespace: own.Namespace, Key: own.Key, LeaseToken: own.LeaseToken, Policy: lastingRaw})
				}
				if err != nil {
					t.Error(err)
				} else if outcome := answer.Results[0].GetResponse().GetOutcome(); outcome == corralv1.Outcome_OUTCOME_PASS {
					passes.Add(1)
				} else if outcome != corralv1.Outcome_OUTCOME_HIT {
					t.Errorf("the wait for %s got %v", next.Key, answer)
				}
			})
		}))
		if counted := s.brokenCycles() - before; passes.Load() != 1 || counted != 1 {
			t.Errorf("%d callers got a pass, and %v were counted; want 1", passes.Load(), counted)
		}
		s.awaitNoNotes()
	}, append([]*topology{onEmbedded}, keyspaces...)...)
}

func (s *site) brokenCycles() (sum float64) {
	for _, server := range s.servers {
		sum += server.Metric("corral_wait_cycles_total")
	}
	return sum
}

func (s *site) awaitNoNotes() {
	if s.valkey == nil {
		return
	}
	testbed.Eventually(s.t, func() error {
		for _, node := range s.valkey.Primaries() {
			if notes, err := node.Do("KEYS", "corral:v1:{????}:~waits:*").AsStrSlice(); err != nil || len(notes) > 0 {
				return fmt.Errorf("the notes %v are left: %w", notes, err)
			}
		}
		return nil
	})
}
