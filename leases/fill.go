package leases

import (
	"cmp"
	"context"
	"slices"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/leases/internal/record"
)

// claim is a key and a token for it.
type claim struct {
	key   string
	token record.Token
}

// Fill stores the results of rebuilds and frees their leases.
func (c *Coordinator) Fill(ctx context.Context, namespace string, requests []*corralv1.FillRequest) []Result[*corralv1.FillResponse] {
	type fill struct {
		update
		record.Filled
		token  record.Token
		result *Result[*corralv1.FillResponse]
	}
	results := make([]Result[*corralv1.FillResponse], len(requests))
	fills, updates := make([]fill, 0, len(requests)), make([]*update, 0, len(requests))
	for i, request := range requests {
		t, err := record.ParseToken(request.LeaseToken)
		if results[i].Err = err; err != nil {
			continue
		}
		fills = append(fills, fill{token: t, result: &results[i]})
		f := &fills[len(fills)-1]
		f.update = update{key: request.Key, needs: storing(request.Policy, request.Tags), rule: func(r *record.Record, m record.Moment) bool {
			f.Filled = r.Fill(t, request, m)
			return f.Ended != nil
		}}
		f.sparesLedger = true
		// A wrong guess sends the value twice, which for a large one costs more than a load.
		if len(request.Value) <= store.SmallValue {
			f.guess = c.leased.get(name{namespace, request.Key})
		}
		updates = append(updates, &f.update)
	}
	c.update(ctx, namespace, updates...)

	n := newNews(namespace)
	for i := range fills {
		f := &fills[i]
		if f.Overwrote {
			n.outdated(f.key)
		} else {
			n.woken(f.key)
		}
		if f.result.Err = f.err; f.err == nil {
			f.result.Response = f.Response
			if f.Ended != nil {
				n.giveBack(f.Ended.Pool, f.Ended.Slot)
				c.holds.ended(claim{f.key, f.token})
				c.observer.Rebuilt(namespace, Rebuild{f.key, f.token.String(), EndFilled, record.SpentOn(f.Ended, c.now()), f.Response.FreshForMs})
			}
		}
	}
	// A fill outdates no copy that P6 covers, and with the channel's shard away no
	// heartbeat keeps one in use. Its holder would only send it again and again.
	n.mayStayUnheard = true
	return announceFor(ctx, c, n, results)
}

// Release frees a lease without storing anything.
func (c *Coordinator) Release(ctx context.Context, namespace string, request *corralv1.ReleaseLeaseRequest) error {
	t, err := record.ParseToken(request.LeaseToken)
	if err != nil {
		return err
	}
	claims := []claim{{request.Key, t}}
	open, err := c.end(ctx, namespace, claims, func(r *record.Record, t record.Token, m record.Moment) *stored.Lease {
		return r.Release(t, request.Failure, request.PassMs, m)
	})
	if err == nil && open {
		c.holds.ended(claims[0])
	}
	return err
}

// endOrphans frees leases whose caller is gone, and reports whether any was still
// open. Nobody else will free them, so if the store is away it goes on trying
// in the background: otherwise a short outage would keep their waiters waiting for
// a whole TTL. A lease that a retry or a newer hold has taken over is left alone.
//
// Only the first try counts the failure. While the store is away, a sound holder
// leaves too, because its Fill was refused.
func (c *Coordinator) endOrphans(ctx context.Context, namespace string, claims []claim, hold uint64, failure *corralv1.Failure) (open bool, err error) {
	try := func(ctx context.Context, failure *corralv1.Failure) (bool, error) {
		return c.end(ctx, namespace, claims, func(r *record.Record, t record.Token, m record.Moment) *stored.Lease {
			return r.Abandon(t, hold, failure, m)
		})
	}
	if open, err = try(ctx, failure); err != nil {
		c.retryLater(ctx, func(ctx context.Context) error {
			_, err := try(ctx, nil)
			return err
		})
	}
	return open, err
}

// end closes leases by a rule, frees their slots and wakes their waiters. It also
// reports whether any was still open, whatever the rule made of it.
func (c *Coordinator) end(ctx context.Context, namespace string, claims []claim, rule func(*record.Record, record.Token, record.Moment) *stored.Lease) (open bool, err error) {
	ended := make([]*stored.Lease, len(claims))
	failed := make([]*stored.Backoff, len(claims))
	current, passes := make([]bool, len(claims)), make([]bool, len(claims))
	updates := make([]*update, len(claims))
	for i, claim := range claims {
		updates[i] = &update{key: claim.key, rule: func(r *record.Record, m record.Moment) bool {
			before, passedUntil := r.Backoff, r.PassUntil
			current[i] = r.Current(claim.token) != nil
			if ended[i], failed[i] = rule(r, claim.token, m), nil; r.Backoff != before {
				failed[i] = r.Backoff
			}
			passes[i] = r.PassUntil != passedUntil
			return ended[i] != nil
		}}
	}
	c.update(ctx, namespace, updates...)

	n := newNews(namespace)
	for i, claim := range claims {
		if updates[i].err != nil {
			err = updates[i].err
		} else if ended[i] != nil {
			n.woken(claim.key)
			n.giveBack(ended[i].Pool, ended[i].Slot)
			c.observeEnd(namespace, claim, ended[i], failed[i], passes[i])
		}
	}
	return slices.Contains(current, true), cmp.Or(err, c.announce(ctx, n))
}

// observeEnd tells of a lease that ended without a Fill. failed is the back-off that it began, if any.
func (c *Coordinator) observeEnd(namespace string, of claim, lease *stored.Lease, failed *stored.Backoff, passes bool) {
	rebuild := Rebuild{Key: of.key, Token: of.token.String(), End: EndReleased, Spent: record.SpentOn(lease, c.now())}
	if failed != nil {
		rebuild.End = EndFailed
		c.observer.Failed(namespace, failed.Message == holderGone.Message)
	} else if passes {
		rebuild.End = EndUncacheable
	}
	c.observer.Rebuilt(namespace, rebuild)
}
