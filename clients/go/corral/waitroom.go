package corral

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Each open wait for a key makes the next one without a token gather callers for
// this much longer, so a steady stream of callers opens few.
const (
	gatherStep = time.Millisecond
	maxGather  = 100 * time.Millisecond
)

var errWaitOver = errors.New("the wait is over")

// waitRoom sends the requests that wait on the server for another caller's rebuild.
//
// Callers with equal wait tokens saw the same rebuild running, and share one wait.
// A key with no record yet, as in a pool's queue, gives no token. Its newcomers
// cannot join an open wait, whose reply may predate an invalidation that they have
// seen acknowledged (P2). They gather briefly and open another.
type waitRoom struct {
	client *Client
	mu     sync.Mutex
	// lines is keyed by questions without their tokens.
	lines map[question]*waitLine
}

// A waitLine exists while its question has a wait that gathers or is open.
type waitLine struct {
	// joinable has, by token, the waits that take newcomers.
	joinable map[string]*wait
	open     int
	callers  int
	// until is the latest end of any caller's wait.
	until time.Time
}

type wait struct {
	*query
	answered chan struct{}
	// hurry ends the gathering.
	hurry chan struct{}
}

func (q question) line() question {
	q.waitToken = ""
	return q
}

// ask returns the answer to a waiting request, or errWaitOver.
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
	line := w.lines[asked.line()]
	if line == nil {
		line = &waitLine{joinable: map[string]*wait{}}
	}
	if limit := w.client.opts.MaxWaiters; limit > 0 && line.callers >= limit {
		return nil, nil, errWaitOver
	}
	next := line.joinable[asked.waitToken]
	if next == nil {
		next = &wait{answered: make(chan struct{}), hurry: make(chan struct{}, 1)}
		next.query = newQuery(asked, next.answered)
		var delay time.Duration
		if asked.waitToken == "" {
			delay = min(time.Duration(line.open)*gatherStep, maxGather)
		}
		if !w.client.spawn(func() { w.send(context.WithoutCancel(ctx), line, next, delay) }) {
			return nil, nil, ErrClosed
		}
		line.joinable[asked.waitToken], w.lines[asked.line()] = next, line
	}
	if until.After(line.until) {
		line.until = until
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
	if next.waitToken == "" {
		delete(line.joinable, "")
	}
	line.open++
	next.until = line.until
	w.mu.Unlock()

	w.client.acquire(ctx, []*query{next.query}, next.until, false)
	w.end(line, next)
	w.client.answer(next.query)
	close(next.answered)
}

// end closes a wait to newcomers. Its answer is a sign that there is one for the
// callers who are gathering too.
func (w *waitRoom) end(line *waitLine, ended *wait) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ended.waitToken != "" {
		delete(line.joinable, ended.waitToken)
	}
	if gathering := line.joinable[""]; gathering != nil {
		select {
		case gathering.hurry <- struct{}{}:
		default:
		}
	}
	if line.open--; line.open == 0 && len(line.joinable) == 0 {
		delete(w.lines, ended.line())
	}
}

// cutShort reports whether a wait failed with time left, as it does when its
// server stops. Only a request that does not wait can tell whether Corral is away.
func (q *query) cutShort(until time.Time) bool {
	return !q.retried && status.Code(q.err) == codes.Unavailable && time.Now().Before(until)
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
