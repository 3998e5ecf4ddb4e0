package corral

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	minReconnectPause = 10 * time.Millisecond
	maxReconnectPause = 250 * time.Millisecond
)

// hold keeps the tasks' leases alive until letGo is called. It returns once the
// server has confirmed, so that a loader which crashes the process frees them at
// once; but it does not keep a loader waiting for a server that is away.
func (c *Client) hold(ctx context.Context, tasks []*task) (letGo func()) {
	ctx, cancel := context.WithCancel(ctx)
	var streams sync.WaitGroup
	patience := time.Now().Add(c.opts.Timeout / 2)
	for part := range slices.Chunk(tasks, maxBatchItems) {
		confirmed := make(chan struct{})
		h := &holder{client: c, streams: &streams, confirm: sync.OnceFunc(func() { close(confirmed) })}
		for _, t := range part {
			h.leases = append(h.leases, &corralv1.Lease{Key: t.key, LeaseToken: t.grant.token})
		}
		streams.Go(func() { h.keep(ctx) })
		_ = await(c.life, confirmed, patience)
	}
	return func() {
		cancel()
		streams.Wait()
	}
}

type holder struct {
	client  *Client
	leases  []*corralv1.Lease
	streams *sync.WaitGroup
	confirm func()
}

// keep holds the leases on one server after another.
func (h *holder) keep(ctx context.Context) {
	defer h.confirm()
	end := time.Now().Add(h.client.opts.MaxHold)
	for pause := minReconnectPause; time.Now().Before(end); pause = min(2*pause, maxReconnectPause) {
		if link, err := h.client.fleet.Pick(); err == nil {
			// The stream to a frozen server is left open: if that server thawed and
			// found it closed, it would take the rebuild for failed.
			ended := make(chan error, 1)
			h.streams.Go(func() { ended <- h.stream(ctx, link, end) })
			select {
			case <-link.Frozen:
			case err := <-ended:
				if ctx.Err() != nil || errors.Is(err, io.EOF) {
					return
				}
				link.Shun()
			}
		}
		if !fleet.Sleep(ctx, pause) {
			return
		}
	}
}

func (h *holder) stream(ctx context.Context, link fleet.Link, end time.Time) error {
	defer link.Watch()()
	stream, err := corralv1.NewCacheServiceClient(link.Conn).HoldLease(ctx, &corralv1.HoldLeaseRequest{
		Namespace: h.client.opts.Namespace,
		Leases:    h.leases,
		MaxHoldMs: max(1, millis(time.Until(end))),
	})
	for err == nil {
		// The loader of a lost lease runs on, since its Fill may still be stored.
		if _, err = stream.Recv(); err == nil {
			h.confirm()
		}
	}
	return err
}
