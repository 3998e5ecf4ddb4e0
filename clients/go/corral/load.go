package corral

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/lease"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const maxFailureBytes = 1024

// A job is one run of a loader.
type job struct {
	cache      string
	tasks      []*task
	background bool
	// requireFresh is the option of the job's fetch, and endWithParts is its cache's policy.
	requireFresh, endWithParts bool
	// load calls the loader, ends its frame, and records its results in the tasks.
	load func(context.Context, *frame) error
}

// A task is one key of a job.
type task struct {
	key   string
	item  Item
	lease *lease.Lease // nil without a lease

	// After the load there is err, or else value and entry. policy is set if the
	// entry is to be stored.
	err      error
	value    any
	entry    *corralv1.Entry
	policy   *corralv1.Policy
	heritage protocol.Heritage
	// ends are what the value passes on as a part. One that is not to be stored has no fresh time.
	ends protocol.Ends
	// concluded is from before the lease was ended.
	concluded l1.Instant
	// refused says that the entry was sent, and cannot be stored.
	refused bool
}

// shareable returns the entry if other callers may have it.
func (t *task) shareable() *corralv1.Entry {
	if t.err != nil || t.item.declined || t.heritage.Spoiled {
		return nil
	}
	return t.entry
}

// A loader is the function that a fetch was given: one or many.
type loader[T any] struct {
	one  Loader[T]
	many BatchLoader[T]
}

func (l loader[T]) job(c *Cache[T], tasks []*task) *job {
	if l.one != nil {
		return c.job(l.one, tasks[0])
	}
	return c.batchJob(l.many, tasks)
}

func (c *Cache[T]) job(load Loader[T], t *task) *job {
	return &job{cache: c.name, tasks: []*task{t}, endWithParts: c.policy.EndWithParts, load: func(ctx context.Context, f *frame) error {
		value, err := load(ctx, &t.item)
		if f.end(); errors.Is(err, ErrNotFound) && (t.item.notFound || !isMissingPart(err)) {
			t.item.notFound = true
		} else if err != nil {
			return err
		}
		c.record(t, value)
		return t.err
	}}
}

func (c *Cache[T]) batchJob(load BatchLoader[T], tasks []*task) *job {
	return &job{cache: c.name, tasks: tasks, endWithParts: c.policy.EndWithParts, load: func(ctx context.Context, f *frame) error {
		items := make(Items, len(tasks))
		for _, t := range tasks {
			items[t.item.key] = &t.item
		}
		values, err := load(ctx, items)
		if f.end(); err != nil {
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
		// Its tags still pass to a value that is built from it, but an empty one is no error.
		t.item.tags = slices.DeleteFunc(t.item.tags, func(tag string) bool { return tag == "" })
	}
	own, err := storedNames(t.item.tags, errEmptyTag)
	t.heritage = protocol.Inherit(own, policy.EndWithParts, t.item.frame.parts, t.item.parts)
	t.ends = protocol.Ends{Provisional: t.heritage.Provisional}
	if t.entry.Tags = t.heritage.Tags; err == nil && (t.item.declined || t.heritage.Spoiled) {
		return
	}
	if err == nil && !t.item.notFound {
		t.entry.Value, err = c.encode(value, true)
	}
	if err != nil {
		t.err = failed("load "+quote(t.item.key), err)
		return
	}
	t.policy = policy.proto()
	t.ends.Fresh = min(t.heritage.Fresh, l1.Now()+protocol.Duration(t.policy.GetTtlMs()))
}

// failureMessage is a loader's error as other processes see it.
func failureMessage(err error) string {
	message := err.Error()
	if panicked, ok := errors.AsType[*PanicError](err); ok {
		message = fmt.Sprint("loader panicked: ", panicked.Value)
	}
	return strings.ToValidUTF8(message[:min(len(message), maxFailureBytes)], "?")
}
