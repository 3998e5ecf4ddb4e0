package corral

import (
	"context"
	"errors"

	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Apart returns a context for a loader's reads that are not parts of its value. Such a
// read may be stale or come from L1, and the value inherits nothing from it. Outside a
// loader, Apart changes nothing.
func Apart(ctx context.Context) context.Context {
	s := scopeOf(ctx)
	if s == nil {
		return ctx
	}
	return context.WithValue(ctx, scopeKey{}, &scope{frame: s.frame, apart: true})
}

// Context returns a context for a batch loader's reads that are parts of this item
// alone. With the loader's own context, which ctx must be or derive from, a read is
// a part of every item.
func (i *Item) Context(ctx context.Context) context.Context {
	s := scopeOf(ctx)
	if s == nil || s.frame != i.frame {
		return ctx
	}
	return context.WithValue(ctx, scopeKey{}, &scope{frame: s.frame, item: i})
}

// A scope is what a loader's context says of the reads that are made with it. Its
// methods take nil for a read outside any loader.
type scope struct {
	frame *frame
	// item is the only one that the reads are for, or nil for all.
	item  *Item
	apart bool
}

type scopeKey struct{}

// scopeOf returns nil unless ctx is that of a running loader.
func scopeOf(ctx context.Context) *scope {
	if openFrames.Load() == 0 {
		return nil
	}
	if s, _ := ctx.Value(scopeKey{}).(*scope); s != nil && !s.frame.ended.Load() {
		return s
	}
	return nil
}

func (s *scope) makesParts() bool { return s != nil && !s.apart }

// use is what the scope wants a client's entries for.
func (s *scope) use(client *Client) protocol.Use {
	switch {
	case !s.makesParts():
		return protocol.Whole
	case s.frame.job.requireFresh:
		return protocol.AsFreshPart
	case s.frame.job.endWithParts || s.frame.isForeign(client):
		return protocol.AsLimit
	}
	return protocol.AsPart
}

// add notes a part that was read through a client.
func (s *scope) add(client *Client, part protocol.Part) {
	f := s.frame
	part.Foreign = f.isForeign(client)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended.Load() {
		return
	}
	sum := &f.parts
	if s.item != nil {
		sum = &s.item.parts
	}
	if *sum == nil {
		*sum = protocol.NewParts()
	}
	(*sum).Add(part)
}

// endsOf dates an entry from before it was asked for, so that its ends are never late.
func endsOf(entry *corralv1.Entry, asked l1.Instant) protocol.Ends {
	return protocol.Ends{Fresh: asked + protocol.Duration(entry.GetFreshForMs()), Provisional: protocol.EndOf(entry.ProvisionalMs, asked)}
}

// contribute makes a want that has ended a part of the value that its caller is loading.
func (w *want[T]) contribute() {
	if w.use == protocol.Whole {
		return
	}
	if source := w.result.Source; source != "" && source != SourceFallbackValue {
		w.scope.add(w.cache.client, protocol.Part{Tags: w.result.tags.slice(), Ends: w.ends, Spoils: w.spoils})
	}
	w.err = ofPart(w.err)
}

// contributeFailure passes on what the want's own loader had read when it failed. The
// loader around it may make a value of the error, as of a price that was not found.
func (w *want[T]) contributeFailure() {
	item := &w.task.item
	if w.use == protocol.Whole || item.frame == nil {
		return
	}
	own, _ := storedNames(item.tags, errEmptyTag)
	read := protocol.Inherit(own, true, item.frame.parts, item.parts)
	w.scope.add(w.cache.client, protocol.Part{Tags: read.Tags, Ends: read.Ends, Spoils: read.Spoiled})
}

// A missingPartError is a part's not-found. A loader that returns it has not said that its own key is not found.
type missingPartError struct{ error }

func (e missingPartError) Unwrap() error { return e.error }

// ofPart turns the error of a part into the one that the loader gets.
func ofPart(err error) error {
	if errors.Is(err, ErrNotFound) {
		return missingPartError{err}
	}
	return err
}

func isMissingPart(err error) bool {
	_, is := errors.AsType[missingPartError](err)
	return is
}
