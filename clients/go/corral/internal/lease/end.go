package lease

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// passTime is how long callers load without a lease after a result that was not stored.
	passTime         = time.Second
	parallelReleases = 16
	// A larger Fill shares no call with other rebuilds', which would have to wait for its bytes.
	maxSharedFill = 16 << 10
	// maxResends bounds the rebuilds whose results wait for a server to come back.
	maxResends = 256
)

var errTooLarge = errors.New("too large")

// Fill makes End store the entry, with what it has from its parts.
func (l *Lease) Fill(entry *corralv1.Entry, policy *corralv1.Policy, heritage *protocol.Heritage) {
	l.ends = heritage.Ends
	l.fill = &corralv1.FillRequest{
		Key: l.key, LeaseToken: l.token,
		Value: entry.GetValue(), NotFound: entry.GetNotFound(), Policy: policy,
		Tags: heritage.Tags, InheritedTags: uint32(heritage.Inherited),
	}
}

// Fail makes End report a failed rebuild.
func (l *Lease) Fail(message string) { l.failure = &corralv1.Failure{Message: message} }

// Pass makes End let the key's waiters load for themselves.
func (l *Lease) Pass() { l.fill, l.pass = nil, true }

// Filled returns the answer to the lease's Fill, or nil.
func (l *Lease) Filled() *corralv1.FillResponse { return l.filled }

// Refused reports whether the lease's Fill could not be stored, and became a pass.
func (l *Lease) Refused() bool { return l.pass && l.fillErr != nil }

func (l *Lease) delivered() bool { return l.filled != nil || l.released }

// End fills or releases each lease, as Fill, Fail or Pass said; without one of those
// it gives the lease up. It calls tried after the first try, and then goes on trying
// for the leases that no server was there to take. ctx must not be cancellable.
func (k *Keeper) End(ctx context.Context, leases []*Lease, tried func()) {
	var left []*Lease
	if len(leases) > 0 {
		// The server that granted a lease has its record at hand, and can pass its pool
		// slot straight to a waiter.
		left = k.deliver(ctx, leases[0].station.server, leases)
	}
	tried()
	for _, l := range leases {
		close(l.ended)
	}
	k.resend(ctx, left)
	for range leases {
		k.conn.Life.Done()
	}
}

// GiveUp releases leases that no loader has run under. It does not block, unless
// the client is closing.
func (k *Keeper) GiveUp(leases ...*Lease) {
	release := func() { k.End(context.Background(), leases, func() {}) }
	if !k.conn.Life.Go(release) {
		release()
	}
}

// resend goes on trying to end leases after their callers have been answered. A
// server that stopped has extended them, and would keep their waiters waiting.
func (k *Keeper) resend(ctx context.Context, left []*Lease) {
	if len(left) > 0 && k.resends.TryAcquire(1) {
		defer k.resends.Release(1)
		end, pauses := time.Now().Add(k.opts.MaxHold), life.Backoff(100*time.Millisecond, 250*time.Millisecond)
		for len(left) > 0 && time.Now().Before(end) && life.Sleep(k.conn.Life.Context(), pauses.NextBackOff()) {
			left = k.deliver(ctx, nil, left)
		}
	}
	if len(left) > 0 {
		k.opts.Logger.Warn("corral: no server took the result of a rebuild", "key", left[0].key, "keys", len(left))
		k.letGo(left, true)
	}
}

// deliver tries to end the leases, and returns those that no server was there to take.
func (k *Keeper) deliver(ctx context.Context, prefer *fleet.Server, leases []*Lease) (left []*Lease) {
	k.fill(ctx, prefer, only(leases, func(l *Lease) bool { return l.fill != nil }))
	refused := k.release(ctx, prefer, only(leases, func(l *Lease) bool { return l.fill == nil }))
	k.letGo(only(leases, (*Lease).delivered), refused)
	return only(leases, func(l *Lease) bool { return !l.delivered() })
}

// only returns the leases that keep accepts. It allocates nothing if that is all or none.
func only(leases []*Lease, keep func(*Lease) bool) (kept []*Lease) {
	if !slices.ContainsFunc(leases, func(l *Lease) bool { return !keep(l) }) {
		return leases
	}
	for _, l := range leases {
		if keep(l) {
			kept = append(kept, l)
		}
	}
	return kept
}

// letGo takes leases from their holds. stray says that the server may still hold one.
func (k *Keeper) letGo(leases []*Lease, stray bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var holds []*hold
	for _, l := range leases {
		for _, h := range l.holds {
			if delete(h.leases, l); !slices.Contains(holds, h) {
				holds = append(holds, h)
			}
		}
		l.holds = nil
	}
	for _, h := range holds {
		if stray {
			h.suspectStray()
		}
		h.review()
	}
}

// fill sends the leases' Fills. One that a server refuses turns into a pass.
func (k *Keeper) fill(ctx context.Context, prefer *fleet.Server, leases []*Lease) {
	sendable := only(leases, func(l *Lease) bool { return len(l.fill.GetValue()) <= protocol.MaxValueBytes })
	for _, l := range leases {
		l.fillErr, l.fillAlone = errTooLarge, false // This stays if it is not sent.
	}
	if len(sendable) == 1 && prefer != nil && proto.Size(sendable[0].fill) <= maxSharedFill {
		sendable[0].station.fills.Do(work{ctx, sendable})
		sendable = only(sendable, func(l *Lease) bool { return l.fillAlone })
	}
	if len(sendable) > 0 {
		k.sendFills(ctx, prefer, sendable)
	}
	for _, l := range leases {
		if err := l.fillErr; err != nil && (!fleet.Away(err) || status.Code(err) == codes.ResourceExhausted) {
			k.opts.Logger.Warn("corral: a rebuilt value cannot be stored", "key", l.key, "bytes", len(l.fill.GetValue()), "error", err)
			l.Pass()
		}
	}
}

// sendFills sets filled or fillErr in each lease.
func (k *Keeper) sendFills(ctx context.Context, prefer *fleet.Server, leases []*Lease) {
	requests, keys := make([]*corralv1.FillRequest, len(leases)), make([]string, len(leases))
	now := l1.Now()
	for i, l := range leases {
		l.ends.Limit(l.fill, now)
		requests[i], keys[i] = l.fill, l.key
	}
	defer k.opts.Wrote(keys)

	how := fleet.Call{Write: true, Prefer: prefer}
	for offset, part := range calls.Batches(requests) {
		if len(part) == 1 {
			l := leases[offset]
			l.fill.Namespace = k.conn.Namespace
			l.filled, l.fillErr = calls.Send(ctx, k.conn, how, calls.Stub.Fill, l.fill)
			continue
		}
		resp, err := calls.Send(ctx, k.conn, how, calls.Stub.BatchFill, &corralv1.BatchFillRequest{Namespace: k.conn.Namespace, Requests: part})
		if err == nil {
			err = calls.CheckResults(len(resp.GetResults()), len(part))
		}
		for i, l := range leases[offset:][:len(part)] {
			if err != nil {
				l.fillErr, l.fillAlone = err, !fleet.Away(err)
				continue
			}
			// An item's error makes nobody try another server, as a call's error does.
			l.filled, l.fillErr = resp.GetResults()[i].GetResponse(), fleet.ItemError(resp.GetResults()[i].GetError())
			l.fillAlone = fleet.Away(l.fillErr) && !fleet.OfKey(l.fillErr)
		}
	}
}

// release sends the leases' releases, until one finds the servers away. It reports
// whether a server refused any.
func (k *Keeper) release(ctx context.Context, prefer *fleet.Server, leases []*Lease) (refused bool) {
	if len(leases) == 0 {
		return false
	}
	var group errgroup.Group
	var away atomic.Bool
	group.SetLimit(parallelReleases)
	for _, l := range leases {
		group.Go(func() error {
			if away.Load() {
				return nil
			}
			request := &corralv1.ReleaseLeaseRequest{Namespace: k.conn.Namespace, Key: l.key, LeaseToken: l.token, Failure: l.failure}
			if l.pass {
				request.PassMs = protocol.Millis(passTime)
			}
			_, err := calls.Send(ctx, k.conn, fleet.Call{Write: true, Prefer: prefer}, calls.Stub.ReleaseLease, request)
			if l.released = !fleet.Away(err); !l.released {
				away.CompareAndSwap(false, !fleet.OfKey(err))
				return nil
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil {
		k.opts.Logger.Warn("corral: cannot release a lease", "error", err)
	}
	return err != nil
}
