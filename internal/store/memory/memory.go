// Package memory is the embedded store: everything lives in one process, within
// a stated number of bytes. It starts no goroutine.
package memory

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/corral-cache/corral/internal/store"
)

// defaultMaxBytes is the bound of a store whose Options give none.
const defaultMaxBytes = 256 << 20

// Options configures a Store. A field that is not positive takes its default.
type Options struct {
	// MaxBytes bounds records, ledgers and pools together, bookkeeping included.
	// Only the newest write can exceed it, if it alone is larger.
	MaxBytes int64
	// LedgerSize is how many marks a ledger holds; see store.DefaultLedgerSize.
	LedgerSize int
}

// Store is a store.Store in this process's memory.
type Store struct {
	channel

	ledgerSize int

	mu    sync.Mutex
	items *items
}

var _ store.Store = (*Store)(nil)

// New returns an empty store.
func New(options Options) *Store {
	return &Store{
		ledgerSize: cmp.Or(max(options.LedgerSize, 0), store.DefaultLedgerSize),
		items:      newItems(cmp.Or(max(options.MaxBytes, 0), defaultMaxBytes)),
	}
}

// Now is this process's time.
func (*Store) Now() time.Time { return time.Now() }

// Ping fails only if ctx has ended.
func (*Store) Ping(ctx context.Context) error { return ctx.Err() }

// Close does nothing: there is no connection or goroutine to end.
func (*Store) Close() {}

// Bytes is how much of MaxBytes is in use.
func (s *Store) Bytes() int64 {
	s.lock()
	defer s.mu.Unlock()
	return s.items.bytes()
}

// lock begins a call, which first pays for reclaiming some of what has expired.
func (s *Store) lock() {
	s.mu.Lock()
	s.items.advance()
}

func randomID() uint64 {
	return rand.Uint64N(1<<64-1) + 1
}
