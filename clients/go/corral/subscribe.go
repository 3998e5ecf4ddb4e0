package corral

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	trustWindow = 2 * time.Second
	// A stream that brings no heartbeat for this long is given up for another server's.
	maxSilence = 3 * time.Second
	// The server's clock may gain one part in maxDrift on ours. The allowance
	// for that eats into trustWindow, so a stream is replaced at maxStreamAge.
	maxDrift     = 5000
	maxStreamAge = time.Hour
)

var errSilent = status.Error(codes.Unavailable, "the stream brings no heartbeat")

// Event tells a cache in this process what to drop, and how long to trust the rest.
type Event struct {
	// Reset says to drop everything: the stream is new, events may have been
	// lost, or the namespace was invalidated.
	Reset bool
	// Keys were invalidated or overwritten, and Tags were invalidated. Both are as
	// [StoredKey] gives them.
	Keys, Tags []string
	// TrustUntil is set on a heartbeat. Once the event is applied, the remaining
	// copies may be used until then.
	TrustUntil time.Time
	// Err says why the stream was lost, or could not be opened. Use no copy until
	// the next heartbeat. The client tries again by itself.
	Err error
}

// Subscribe calls handle with each event of the namespace, in order, for an
// application that keeps copies of its own. With prefixes, it gets only the keys
// that start with one, and digests; tags always come.
//
// It reconnects by itself, and returns only when ctx ends, the client is closed,
// or the server refuses the request.
func (c *Client) Subscribe(ctx context.Context, prefixes []string, handle func(Event)) error {
	if len(prefixes) > 0 {
		prefixes = append(slices.Clone(prefixes), digestPrefix)
	}
	live, cancel := c.untilClosed(ctx)
	defer cancel()
	for pause := minReconnectPause; c.life.Err() == nil; pause = min(2*pause, maxReconnectPause) {
		start := time.Now()
		err := c.stream(live, prefixes, handle)
		if live.Err() != nil {
			break
		}
		if !fleet.Away(err) {
			return failed("subscribe", err)
		}
		handle(Event{Err: failed("subscribe", err)})
		if time.Since(start) > maxSilence {
			pause = minReconnectPause
		}
		fleet.Sleep(live, pause)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return failed("subscribe", ErrClosed)
}

func (c *Client) stream(ctx context.Context, prefixes []string, handle func(Event)) error {
	link, err := c.fleet.Pick()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(maxSilence, cancel)
	defer silence.Stop()

	sent := time.Now()
	heard := sent
	stream, err := corralv1.NewCacheServiceClient(link.Conn).Subscribe(ctx, &corralv1.SubscribeRequest{Namespace: c.opts.Namespace, KeyPrefixes: prefixes})
	for err == nil {
		if time.Since(sent) > maxStreamAge {
			return status.Error(codes.Unavailable, "the stream is replaced every hour")
		}
		var resp *corralv1.SubscribeResponse
		if resp, err = stream.Recv(); err != nil {
			break
		}
		// The time that handle takes is not the server's silence.
		silence.Stop()
		received := time.Now()
		event := Event{Reset: resp.GetReset_(), Keys: resp.GetKeys(), Tags: resp.GetTags()}
		if resp.GetHeartbeat() {
			heard = received
			event.TrustUntil = trustUntil(sent, received, duration(resp.GetStreamAgeMs()))
		}
		handle(event)
		heard = heard.Add(time.Since(received))
		silence.Reset(maxSilence - time.Since(heard))
	}
	link.Shun()
	switch {
	case errors.Is(err, io.EOF):
		return status.Error(codes.Unavailable, "the server ended the stream")
	case status.Code(err) == codes.Canceled:
		return errSilent
	}
	return err
}

// trustUntil counts from when the heartbeat's probe was sent, not from when it
// arrived, so a backlog of old heartbeats renews nothing.
func trustUntil(subscribed, received time.Time, streamAge time.Duration) time.Time {
	probed := min(streamAge-streamAge/maxDrift, received.Sub(subscribed))
	return subscribed.Add(probed + trustWindow)
}
