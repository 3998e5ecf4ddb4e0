package corral

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Each open wait for a key makes the next one gather callers for this much
// longer, so a steady stream of callers opens few.
const (
	gatherStep = time.Millisecond
	maxGather  = 100 * time.Millisecond
)

var errWaitOver = errors.New("the wait is over")

// waitRoom sends the requests that wait on the server for another caller's rebuild.
//
// A newcomer cannot join a wait that is already open, whose reply may predate an
// invalidation that the newcomer has seen acknowledged (P2). Nor can it queue
// behind that wait, for it would miss the hand-off of the next rebuild (P3). So
// newcomers gather briefly and open another.
type waitRoom struct {
	client *Client
	mu     sync.Mutex
	lines  map[question]*waitLine
}

// A waitLine exists while its question has a wait that gathers or is open.
type waitLine struct {
	gathering *wait
	open      int
	callers   int
}

type wait struct {
	*query
	until    time.Time
	answered chan struct{}
	// hurry ends the gathering.
	hurry chan struct{}
}

// ask returns the answer to a waiting request that is sent after ask was
// called, or errWaitOver.
func (w *waitRoom) ask(ctx context.Context, asked question, until time.Time) (*query, error) {
	if !time.Now().Before(until) {
		return nil, errWaitOver
	}
	line, q, err := w.join(ctx, asked, until)
	if err != nil {
		return nil, err
	}
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		line.callers--
	}()
	if err := await(ctx, q.answered, until); err != nil {
		w.client.leave(q)
		return nil, err
	}
	return q, q.err
}

func (w *waitRoom) join(ctx context.Context, asked question, until time.Time) (*waitLine, *query, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	line := w.lines[asked]
	if line == nil {
		line = &waitLine{}
	}
	if limit := w.client.opts.MaxWaiters; limit > 0 && line.callers >= limit {
		return nil, nil, errWaitOver
	}
	if line.gathering == nil {
		next := &wait{answered: make(chan struct{}), hurry: make(chan struct{}, 1)}
		next.query = newQuery(asked, next.answered)
		delay := min(time.Duration(line.open)*gatherStep, maxGather)
		if !w.client.spawn(func() { w.send(context.WithoutCancel(ctx), line, next, delay) }) {
			return nil, nil, ErrClosed
		}
		line.gathering, w.lines[asked] = next, line
	}
	next := line.gathering
	if until.After(next.until) {
		next.until = until
	}
	next.join()
	line.callers++
	return line, next.query, nil
}

func (w *waitRoom) send(ctx context.Context, line *waitLine, next *wait, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-next.hurry:
	}
	w.mu.Lock()
	line.gathering = nil
	line.open++
	w.mu.Unlock()

	w.client.acquire(ctx, []*query{next.query}, next.until, false)
	w.client.answer(next.query)
	close(next.answered)

	w.mu.Lock()
	defer w.mu.Unlock()
	line.open--
	switch {
	case line.gathering != nil:
		select {
		case line.gathering.hurry <- struct{}{}:
		default:
		}
	case line.open == 0:
		delete(w.lines, next.question)
	}
}

// cutShort reports whether a wait failed with time left, as it does when its
// server stops. Only a request that does not wait can tell whether Corral is away.
func cutShort(err error, until time.Time) bool {
	return status.Code(err) == codes.Unavailable && time.Now().Before(until)
}

// await waits for done. It gives errWaitOver at until, unless that is zero.
func await(ctx context.Context, done <-chan struct{}, until time.Time) error {
	var over <-chan time.Time
	if !until.IsZero() {
		over = time.After(time.Until(until))
	}
	select {
	case <-done:
		return nil
	case <-over:
		return errWaitOver
	case <-ctx.Done():
		return ctx.Err()
	}
}
