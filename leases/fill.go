package leases

import (
	"cmp"
	"context"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
)

// Fill stores the results of rebuilds and frees their leases.
func (c *Coordinator) Fill(ctx context.Context, namespace string, requests []*corralv1.FillRequest) []Result[*corralv1.FillResponse] {
	results := make([]Result[*corralv1.FillResponse], len(requests))
	fills := make([]filled, len(requests))
	var updates []*update
	var places []int
	for i, request := range requests {
		t, err := parseToken(request.LeaseToken)
		if results[i].Err = err; err != nil {
			continue
		}
		places = append(places, i)
		updates = append(updates, &update{
			key:   request.Key,
			needs: storing(request.Policy, request.Tags),
			rule: func(r *record, m moment) bool {
				fills[i] = r.fill(t, request, m)
				return fills[i].ended != nil
			},
		})
	}
	c.update(ctx, namespace, updates...)

	n := newNews(namespace)
	for j, u := range updates {
		f, result := fills[places[j]], &results[places[j]]
		if f.overwrote {
			n.outdated(u.key)
		} else {
			n.woken(u.key)
		}
		if result.Err = u.err; u.err == nil {
			result.Response = f.response
			n.giveBack(f.ended.GetPool(), f.ended.GetSlot())
		}
	}
	return announceFor(ctx, c, n, results)
}

// Release frees a lease without storing anything.
func (c *Coordinator) Release(ctx context.Context, namespace string, request *corralv1.ReleaseLeaseRequest) error {
	t, err := parseToken(request.LeaseToken)
	if err != nil {
		return err
	}
	return c.end(ctx, namespace, []claim{{request.Key, t}}, func(r *record, t token, m moment) *stored.Lease {
		return r.release(t, request.Failure, request.PassMs, m)
	})
}

// claim is a key and a token for it.
type claim struct {
	key   string
	token token
}

// end closes leases by a rule, frees their slots and wakes their waiters.
func (c *Coordinator) end(ctx context.Context, namespace string, claims []claim, rule func(*record, token, moment) *stored.Lease) (err error) {
	ended := make([]*stored.Lease, len(claims))
	failed := make([]*stored.Backoff, len(claims))
	updates := make([]*update, len(claims))
	for i, claim := range claims {
		updates[i] = &update{key: claim.key, rule: func(r *record, m moment) bool {
			before := r.Backoff
			if ended[i], failed[i] = rule(r, claim.token, m), nil; r.Backoff != before {
				failed[i] = r.Backoff
			}
			return ended[i] != nil
		}}
	}
	c.update(ctx, namespace, updates...)

	n := newNews(namespace)
	for i, u := range updates {
		if u.err != nil {
			err = u.err
		} else if ended[i] != nil {
			n.woken(u.key)
			n.giveBack(ended[i].Pool, ended[i].Slot)
			if failed[i] != nil {
				c.observer.Failed(namespace, failed[i].Message == holderGone.Message)
			}
		}
	}
	return cmp.Or(err, c.announce(ctx, n))
}
