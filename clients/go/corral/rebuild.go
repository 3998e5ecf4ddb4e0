package corral

import (
	"context"
	"slices"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
)

const (
	// maxResends bounds the rebuilds whose results wait for a server to come back.
	maxResends     = 256
	resendInterval = 250 * time.Millisecond
)

// rebuild runs a job under its leases, in a goroutine of its own, and closes
// the channel when the tasks have their results.
//
// The loader is not cancelled with the caller. Others may be waiting for it, and
// a rebuild that takes longer than its callers' deadlines would never finish.
func (c *Client) rebuild(caller context.Context, j *job) <-chan struct{} {
	done := make(chan struct{})
	if !c.spawn(func() { c.runHeld(caller, j, done) }) {
		for _, t := range j.tasks {
			t.err = failed("fetch "+quote(t.item.key), ErrClosed)
		}
		c.giveUp(j.tasks...)
		close(done)
	}
	return done
}

// refresh runs a job that nobody waits for. If MaxRefreshes are running, it
// gives the leases up for a later caller to take.
func (c *Client) refresh(caller context.Context, j *job) {
	if !c.refreshSlots.tryTake() {
		c.giveUp(j.tasks...)
		return
	}
	if !c.spawn(func() {
		defer c.refreshSlots.free()
		c.runRefresh(caller, j)
	}) {
		c.refreshSlots.free()
		c.giveUp(j.tasks...)
	}
}

// runRefresh needs a refresh slot.
func (c *Client) runRefresh(ctx context.Context, j *job) {
	j.background = true
	gone, leave := context.WithCancel(ctx)
	leave()
	<-c.rebuild(gone, j)
}

func (c *Client) runHeld(caller context.Context, j *job, done chan<- struct{}) {
	detached := context.WithoutCancel(caller)
	leased := slices.DeleteFunc(slices.Clone(j.tasks), func(t *task) bool { return t.grant == nil })
	letGo := c.hold(detached, leased)

	ctx, cancel := c.untilClosed(detached)
	overdue := time.AfterFunc(c.opts.MaxHold, func() {
		select {
		case <-caller.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	// This is deferred for the sake of a loader that calls runtime.Goexit.
	defer func() {
		defer letGo()
		overdue.Stop()
		cancel()
		if t := j.tasks[0]; t.err != nil && caller.Err() != nil && c.life.Err() == nil {
			c.opts.Logger.Warn("corral: a rebuild failed with no caller to tell", "cache", j.cache, "key", t.key, "error", t.err)
		}
		endings := c.endings(leased)
		left := c.deliver(detached, endings)
		for _, e := range endings {
			e.publish()
			c.endGrant(e.task.grant)
		}
		close(done)
		c.resend(detached, left)
	}()
	c.run(ctx, j)
}

// resend keeps trying to end leases after their callers have been answered. A
// server that stopped has extended them, and would keep their waiters waiting.
func (c *Client) resend(ctx context.Context, left []*ending) {
	if len(left) > 0 && c.resendSlots.tryTake() {
		defer c.resendSlots.free()
		for end := time.Now().Add(c.opts.MaxHold); len(left) > 0 && time.Now().Before(end) && fleet.Sleep(c.life, resendInterval); {
			left = c.deliver(ctx, left)
		}
	}
	if len(left) > 0 {
		c.opts.Logger.Warn("corral: no server took the result of a rebuild", "key", left[0].task.key, "keys", len(left))
	}
}

// giveUp releases leases that no loader has run under. It does not block,
// unless the client is closing.
func (c *Client) giveUp(tasks ...*task) {
	var endings []*ending
	for _, t := range tasks {
		if t.grant != nil {
			endings = append(endings, &ending{task: t, release: c.release(t)})
		}
	}
	release := func() {
		left := c.deliver(context.Background(), endings)
		for _, e := range endings {
			c.endGrant(e.task.grant)
		}
		c.resend(context.Background(), left)
	}
	if !c.spawn(release) {
		release()
	}
}
