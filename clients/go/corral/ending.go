package corral

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// passTime is how long callers load without a lease after a result that was not stored.
	passTime         = time.Second
	parallelReleases = 16
	// maxValueBytes leaves room for the tags in a request that a server still reads.
	maxValueBytes = 38 << 20
)

// An ending is the call that ends a task's lease: release if it is set, else fill.
type ending struct {
	task    *task
	fill    *corralv1.FillRequest
	release *corralv1.ReleaseLeaseRequest
	filled  *corralv1.FillResponse
}

func (c *Client) release(t *task) *corralv1.ReleaseLeaseRequest {
	return &corralv1.ReleaseLeaseRequest{Namespace: c.opts.Namespace, Key: t.key, LeaseToken: t.grant.token}
}

func (c *Client) endings(tasks []*task) []*ending {
	endings := make([]*ending, len(tasks))
	for i, t := range tasks {
		e := &ending{task: t}
		switch {
		case t.err != nil:
			e.release = c.release(t)
			// A loader that Close cancelled says nothing about the origin.
			if c.life.Err() == nil {
				e.release.Failure = &corralv1.Failure{Message: failureMessage(t.err)}
			}
		case t.policy == nil:
			c.pass(e, nil)
		case len(t.entry.GetValue()) > maxValueBytes:
			c.pass(e, ErrTooLarge)
		default:
			e.fill = &corralv1.FillRequest{
				Namespace: c.opts.Namespace, Key: t.key, LeaseToken: t.grant.token,
				Value: t.entry.GetValue(), NotFound: t.entry.GetNotFound(), Policy: t.policy, Tags: t.entry.GetTags(),
			}
		}
		endings[i] = e
	}
	return endings
}

// pass turns an ending into a release that lets the waiters load for themselves.
func (c *Client) pass(e *ending, why error) {
	if why != nil {
		c.opts.Logger.Warn("corral: a rebuilt value cannot be stored", "key", e.task.key, "bytes", len(e.task.entry.GetValue()), "error", why)
	}
	e.release = c.release(e.task)
	e.release.PassMs = millis(passTime)
}

// publish hands the task's result to the callers that share its grant.
func (e *ending) publish() {
	t := e.task
	if e.filled.GetResult() == corralv1.FillResult_FILL_RESULT_STORED {
		t.entry.Version, t.entry.FreshForMs = e.filled.GetVersion(), e.filled.GetFreshForMs()
		t.entry.StaleForMs, t.entry.StaleIfErrorForMs = t.policy.GetStaleMs(), t.policy.GetStaleIfErrorMs()
	}
	t.grant.entry = t.shareable()
}

// deliver sends the endings, and returns those that no server was there to take.
func (c *Client) deliver(ctx context.Context, endings []*ending) []*ending {
	left := c.sendFills(ctx, slices.DeleteFunc(slices.Clone(endings), func(e *ending) bool { return e.release != nil }))
	return append(left, c.sendReleases(ctx, slices.DeleteFunc(slices.Clone(endings), func(e *ending) bool { return e.release == nil }))...)
}

func (c *Client) sendFills(ctx context.Context, endings []*ending) (left []*ending) {
	requests, keys := make([]*corralv1.FillRequest, len(endings)), make([]string, len(endings))
	for i, e := range endings {
		requests[i], keys[i] = e.fill, e.task.key
	}
	defer c.dropCopies(keys, nil, false)

	take := func(e *ending, resp *corralv1.FillResponse, err error) {
		switch {
		case err == nil:
			e.filled = resp
		case fleet.Away(err) && status.Code(err) != codes.ResourceExhausted:
			left = append(left, e)
		default:
			c.pass(e, err)
		}
	}
	for offset, part := range batches(requests) {
		if len(part) == 1 {
			resp, err := send(ctx, c, fleet.Call{Write: true}, stub.Fill, part[0])
			take(endings[offset], resp, err)
			continue
		}
		resp, err := send(ctx, c, fleet.Call{Write: true}, stub.BatchFill, &corralv1.BatchFillRequest{Namespace: c.opts.Namespace, Requests: part})
		if err == nil {
			err = checkResults(len(resp.GetResults()), len(part))
		}
		for i, e := range endings[offset:][:len(part)] {
			if err != nil {
				take(e, nil, err)
			} else {
				take(e, resp.GetResults()[i].GetResponse(), itemError(resp.GetResults()[i].GetError()))
			}
		}
	}
	return left
}

func (c *Client) sendReleases(ctx context.Context, endings []*ending) []*ending {
	var group errgroup.Group
	var away atomic.Bool
	group.SetLimit(parallelReleases)
	for i, e := range endings {
		group.Go(func() error {
			if away.Load() {
				return nil
			}
			_, err := send(ctx, c, fleet.Call{Write: true}, stub.ReleaseLease, e.release)
			if fleet.Away(err) {
				away.Store(true)
				return nil
			}
			endings[i] = nil
			return err
		})
	}
	if err := group.Wait(); err != nil {
		c.opts.Logger.Warn("corral: cannot release a lease", "error", err)
	}
	return slices.DeleteFunc(endings, func(e *ending) bool { return e == nil })
}
