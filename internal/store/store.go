// Package store defines what Corral needs of a store: records that are swapped
// by revision, a tag ledger, pools of slots, and one event channel. It holds no
// caching rule.
//
// Every method is safe for concurrent use and returns within CallTimeout,
// unless it says otherwise. A write that fails may still have been applied.
// Callers never change a slice that they passed in or were given.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// CallTimeout bounds one call, so that an RPC learns within a second that the
// store is away.
const CallTimeout = 800 * time.Millisecond

// QueueTimeout bounds how long values wait for room in flight, on top of CallTimeout.
// They wait only while the store answers the calls ahead of them.
const QueueTimeout = 5 * time.Second

// Every error of a store wraps one of these, or the context's error.
var (
	// ErrUnavailable means that the store did not answer, or refused.
	ErrUnavailable = errors.New("store unavailable")
	// ErrShardAway is the ErrUnavailable of one shard, while others are thought to answer.
	ErrShardAway = fmt.Errorf("%w on one shard", ErrUnavailable)
	// ErrUnsuitable is the ErrUnavailable of a store that answers, but lacks or forbids something that Corral needs.
	ErrUnsuitable = fmt.Errorf("%w to Corral", ErrUnavailable)
	// ErrExhausted means that the store is out of memory or has too many calls in flight.
	ErrExhausted = errors.New("store exhausted")
	// ErrFull is the ErrExhausted of a store that is out of memory.
	ErrFull = fmt.Errorf("%w", ErrExhausted)
	// ErrOverloaded is the ErrExhausted of too many calls, which another server may not have.
	ErrOverloaded = fmt.Errorf("%w", ErrExhausted)
)

// Store is the state that all servers of a deployment share.
type Store interface {
	Records
	Ledgers
	Pools
	Channel
	Reporter

	// Now is the time that all servers on this store agree on, as nearly as
	// they can. It does no I/O.
	Now() time.Time
	// Ping reports whether the store answers, on any shard.
	Ping(ctx context.Context) error
	// Vouch says where clients may read records themselves. It does no I/O, and fails
	// if no primary is known to be sound.
	Vouch() (Voucher, error)
	// Close ends the store's connections and goroutines.
	Close()
}

// Voucher lists the current primaries that have not been rolled back.
type Voucher struct {
	// Refusal, if set, is why clients cannot read this store themselves.
	Refusal   string
	Database  int
	Primaries []Process
}

// Process identifies a primary, and the history of its data.
type Process struct{ RunID, ReplicationID string }

// Channel carries events between servers.
type Channel interface {
	// Publish sends payload to every listener, this server's included.
	Publish(ctx context.Context, payload []byte) error
	// Listen blocks until ctx ends, subscribing again whenever the subscription
	// breaks. It calls subscribed each time one begins, before any of its
	// payloads: events may have been lost before that call, and none is lost
	// after it without another. Calls never overlap, and must not block.
	Listen(ctx context.Context, subscribed func(), deliver func(payload []byte))
}
