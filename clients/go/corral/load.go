package corral

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const maxFailureBytes = 1024

var errLoaderExited = errors.New("corral: the loader called runtime.Goexit")

// A job is one run of a loader.
type job struct {
	cache      string
	tasks      []*task
	background bool
	// load calls the loader and records its results in the tasks.
	load func(context.Context) error
}

// A task is one key of a job.
type task struct {
	key   string
	item  Item
	grant *grant // nil without a lease

	// After the load there is err, or else value and entry. policy is set if the
	// entry is to be stored.
	err    error
	value  any
	entry  *corralv1.Entry
	policy *corralv1.Policy
}

// shareable returns the entry if other callers may have it.
func (t *task) shareable() *corralv1.Entry {
	if t.err != nil || t.item.declined {
		return nil
	}
	return t.entry
}

func (c *Cache[T]) job(load Loader[T], t *task) *job {
	return &job{cache: c.name, tasks: []*task{t}, load: func(ctx context.Context) error {
		value, err := load(ctx, &t.item)
		if errors.Is(err, ErrNotFound) {
			t.item.notFound = true
		} else if err != nil {
			return err
		}
		c.record(t, value)
		return t.err
	}}
}

func (c *Cache[T]) batchJob(load BatchLoader[T], tasks []*task) *job {
	return &job{cache: c.name, tasks: tasks, load: func(ctx context.Context) error {
		items := make(Items, len(tasks))
		for _, t := range tasks {
			items[t.item.key] = &t.item
		}
		values, err := load(ctx, items)
		if err != nil {
			return err
		}
		for _, t := range tasks {
			value, found := values[t.item.key]
			t.item.notFound = t.item.notFound || !found
			c.record(t, value)
		}
		return nil
	}}
}

// record sets a task's result from what its loader returned.
func (c *Cache[T]) record(t *task, value T) {
	t.entry = &corralv1.Entry{NotFound: t.item.notFound, Freshness: corralv1.Freshness_FRESHNESS_FRESH}
	if !t.item.notFound {
		t.value = value
	}
	policy := t.item.policy(c.policy)
	if t.item.declined = t.item.declined || policy.TTL <= 0; t.item.declined {
		return
	}
	var err error
	if t.entry.Tags, err = storedNames(t.item.tags, errEmptyTag); err == nil && !t.item.notFound {
		t.entry.Value, err = c.encode(value)
	}
	if err != nil {
		t.err = failed("load "+quote(t.item.key), err)
		return
	}
	t.policy = policy.proto()
}

// run calls the job's loader in this goroutine. Whatever the loader does, every
// task has a result afterwards.
func (c *Client) run(ctx context.Context, j *job) {
	ctx, span := c.startSpan(ctx, "corral.Load", j.cache, len(j.tasks))
	f := &frame{client: c, tasks: j.tasks}
	if !j.background {
		f.parent, _ = ctx.Value(frameKey{}).(*frame)
	}
	start, err := time.Now(), errLoaderExited
	c.loading.Add(1)
	defer func() {
		c.loading.Add(-1)
		if value := recover(); value != nil {
			err = &PanicError{Value: value, Stack: debug.Stack()}
		}
		f.ended.Store(true)
		if err != nil {
			for _, t := range j.tasks {
				t.err = err
			}
		}
		endSpan(span, "", err)
		c.opts.Hooks.load(LoadStats{Cache: j.cache, Keys: len(j.tasks), Background: j.background, Duration: time.Since(start), Err: err})
	}()
	err = j.load(context.WithValue(ctx, frameKey{}, f))
}

// A frame is a running loader, as the fetches that it makes see it.
type frame struct {
	parent *frame
	client *Client
	tasks  []*task
	ended  atomic.Bool
}

type frameKey struct{}

// nesting reports whether ctx is that of a running loader, and whether that
// loader, or one that waits for it, is loading key.
func (c *Client) nesting(ctx context.Context, key string) (nested, recursive bool) {
	for f, _ := ctx.Value(frameKey{}).(*frame); f != nil && !f.ended.Load(); f = f.parent {
		if f.client != c {
			continue
		}
		if slices.ContainsFunc(f.tasks, func(t *task) bool { return t.key == key }) {
			return true, true
		}
		nested = true
	}
	return nested, false
}

// failureMessage is a loader's error as other processes see it.
func failureMessage(err error) string {
	message := err.Error()
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		message = fmt.Sprint("loader panicked: ", panicked.Value)
	}
	return strings.ToValidUTF8(message[:min(len(message), maxFailureBytes)], "?")
}
