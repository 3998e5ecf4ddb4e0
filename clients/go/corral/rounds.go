package corral

import (
	"context"
	"slices"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/acquire"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// A fetch is one use of Fetch or FetchMany. It goes in rounds: ask for the keys that
// are pending, then load those that have fallen to this caller. It never waits for
// others while it has a lease, so only the fetches that loaders make can form a cycle.
type fetch[T any] struct {
	cache  *Cache[T]
	loader loader[T]
	opts   fetchOptions
	// scope is nil unless a loader makes the fetch.
	scope *scope
	use   protocol.Use
	// It waits for other callers no later than until.
	start, until time.Time
}

func (f *fetch[T]) init(ctx context.Context, cache *Cache[T], load loader[T], opts fetchOptions) {
	f.cache, f.loader, f.opts, f.start = cache, load, opts, time.Now()
	f.scope = scopeOf(ctx)
	f.use = f.scope.use(cache.client)
	f.opts.requireFresh = opts.requireFresh || f.use == protocol.AsFreshPart
	f.until = opts.waitEnd(ctx, cache.client.opts.Wait, f.start)
}

// run gives each want its result or its error.
func (f *fetch[T]) run(ctx context.Context, pending []*want[T]) {
	pending = f.readDirectly(ctx, pending)
	for now := f.start; len(pending) > 0; {
		f.round(ctx, pending, now)
		if pending = slices.DeleteFunc(pending, func(w *want[T]) bool { return w.next == finished }); len(pending) > 0 {
			now = time.Now()
		}
	}
}

// round asks for every pending key at once. If all of them need to wait, and there is
// time, it waits for one batch's worth instead.
func (f *fetch[T]) round(ctx context.Context, asked []*want[T], now time.Time) {
	var until time.Time
	if now.Before(f.until) && !slices.ContainsFunc(asked, func(w *want[T]) bool { return w.next == ask }) {
		asked, until = asked[:min(len(asked), protocol.MaxBatchItems)], f.until
	}
	f.ask(ctx, asked, until)

	call := protocol.Call{
		Patience: max(0, f.until.Sub(now)),
		Granted:  slices.ContainsFunc(asked, func(w *want[T]) bool { return w.answer.Lease != nil }),
		Use:      f.use,
	}
	var todo chores[T]
	considered := false
	defer func() {
		if !considered {
			f.giveUp(asked)
		}
	}()
	for _, w := range asked {
		answer := w.answer
		w.next = finished
		switch err := answer.Err; {
		case err != nil && w.direct:
			w.result.elapse(time.Since(f.start))
			f.cache.client.direct.Count(w.request.Key)
		case err == nil:
			w.direct = false
			if call.Wait = 0; !answer.WaitedUntil.IsZero() {
				call.Wait = answer.WaitedUntil.Sub(now)
			}
			todo.add(w, w.consider(call))
		case answer.CutShort(f.until):
			w.next = ask
		case !fleet.Away(err) && fleet.Rejection(err) == 0:
			w.interrupted(err)
		case !w.standIn(err):
			todo.cutOff = append(todo.cutOff, w)
		}
	}
	considered = true
	f.rebuild(ctx, todo.tasks, todo.needed)
	f.fallBack(ctx, todo.cutOff)
	for _, w := range todo.following {
		w.follow(ctx)
	}
}

// giveUp frees a round's leases after a codec has panicked. A hold that has adopted
// them would otherwise keep their keys from being rebuilt until MaxHold.
func (f *fetch[T]) giveUp(asked []*want[T]) {
	for _, w := range asked {
		if granted := w.answer.Lease; granted != nil && (granted.Claim() || w.task != nil && w.task.lease == granted) {
			f.cache.client.runner.leases.GiveUp(granted)
		}
	}
}

// ask sets each want's answer. A lone key can share its call with other fetches, unless
// a loader waits for it: the server must know what that loader holds, to find cycles.
func (f *fetch[T]) ask(ctx context.Context, wants []*want[T], until time.Time) {
	asker := f.cache.client.asker
	for _, w := range wants {
		w.noteAsking()
	}
	var holding []*corralv1.Lease
	if !until.IsZero() {
		holding = f.scope.holding()
	}
	if len(wants) == 1 && holding == nil {
		wants[0].answer = asker.One(ctx, wants[0].request, until)
		return
	}
	requests := make([]acquire.Request, len(wants))
	for i, w := range wants {
		requests[i] = w.request
	}
	for i, answer := range asker.Many(ctx, requests, until, holding) {
		wants[i].answer = answer
	}
}

// chores is what a round's answers leave to do.
type chores[T any] struct {
	// tasks are for one run of the loader. needed has the wants that await its results.
	tasks  []*task
	needed []*want[T]
	// following were told of a lease that another caller claimed first.
	following []*want[T]
	// cutOff found Corral away.
	cutOff []*want[T]
}

func (c *chores[T]) add(w *want[T], step protocol.Step) {
	switch granted := w.answer.Lease; step {
	case protocol.ServeAndRefresh:
		if granted.Claim() {
			c.tasks = append(c.tasks, w.newTask(granted))
		}
	case protocol.Rebuild, protocol.Pass:
		if granted == nil || granted.Claim() {
			c.tasks, c.needed = append(c.tasks, w.newTask(granted)), append(c.needed, w)
		} else {
			c.following = append(c.following, w)
		}
	default:
	}
}

// rebuild loads the tasks, in the background if the caller needs none of them.
func (f *fetch[T]) rebuild(ctx context.Context, tasks []*task, needed []*want[T]) {
	if len(tasks) == 0 {
		return
	}
	runner, j := f.cache.client.runner, f.job(tasks)
	if len(needed) == 0 {
		runner.refresh(ctx, j)
		return
	}
	// A caller gives up on its own loader only if it has something else to serve.
	until := f.until
	if slices.ContainsFunc(needed, func(w *want[T]) bool { return !w.spare }) {
		until = time.Time{}
	}
	err := life.Await(ctx, runner.rebuild(ctx, j), until)
	for _, w := range needed {
		switch {
		case err != nil:
			w.interrupted(err)
		case w.task.lease == nil:
			w.loaded(SourcePass)
		default:
			w.loaded(SourceRebuilt)
			w.dropUnreplaced(ctx)
		}
	}
}

// fallBack ends wants without Corral.
func (f *fetch[T]) fallBack(ctx context.Context, wants []*want[T]) {
	if len(wants) == 0 {
		return
	}
	runner := f.cache.client.runner
	// A nested load does not queue, for the load ahead may need the permit that this
	// one's parent has. Nor does a batch, which rarely has another's very keys.
	if f.scope == nil && f.loader.many == nil && f.shareFallback(ctx, wants[0]) {
		return
	}
	err := runner.runFallback(ctx, f.fallbackJob(wants), f.until)
	for _, w := range wants {
		if err != nil {
			w.interrupted(err)
		} else {
			w.loaded(SourceFallback)
		}
	}
}

// shareFallback reports false if another caller's result was of no use to the want.
func (f *fetch[T]) shareFallback(ctx context.Context, w *want[T]) bool {
	ran, err := f.cache.client.runner.shareFallback(ctx, f.fallbackJob([]*want[T]{w}), f.until)
	switch {
	case err != nil:
		w.interrupted(err)
	case ran.tasks[0] == w.task:
		w.loaded(SourceFallback)
	case ran.tasks[0].err != nil:
		w.loadFailed(ran.tasks[0].err)
	default:
		return w.share(ran.tasks[0].shareable(), SourceFallback)
	}
	return true
}

func (f *fetch[T]) fallbackJob(wants []*want[T]) *job {
	tasks := make([]*task, len(wants))
	for i, w := range wants {
		tasks[i] = w.newTask(nil)
	}
	return f.job(tasks)
}

func (f *fetch[T]) job(tasks []*task) *job {
	j := f.loader.job(f.cache, tasks)
	j.requireFresh = f.opts.requireFresh
	return j
}
