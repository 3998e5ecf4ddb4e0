package outbox

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"
)

// quietTime is the least time between two warnings of one kind.
const quietTime = 30 * time.Second

// State is what a relay knows of its outbox.
type State struct {
	// Database is the host, port and name.
	Database string
	// Err is why the relay cannot use the database.
	Err error
	// Known is false until the backlog has been read, and while it cannot be.
	Known bool
	// Oldest is the age of the oldest row that waits, and SetAside is how many rows are
	// set aside, up to 10,000.
	Oldest   time.Duration
	SetAside int64
	// Applied, Failed and Malformed count this relay's attempts at rows.
	Applied, Failed, Malformed int64
}

// State returns at once. Its backlog is at most 2 s old while the database answers.
func (r *Relay) State() State {
	h := &r.health
	h.mu.Lock()
	defer h.mu.Unlock()
	state := h.state
	state.Database, state.Err = r.queue.label, cmp.Or(h.stepErr, h.watchErr)
	return state
}

// watch reads the backlog apart from the batches, so that it also shows when those are stuck.
func (r *Relay) watch(running context.Context) {
	for ; running.Err() == nil; sleep(running, watchTime) {
		ctx, cancel := context.WithTimeout(running, AbandonTime)
		oldest, setAside, err := r.queue.backlog(ctx)
		cancel()
		h := &r.health
		h.mu.Lock()
		h.state.Oldest, h.state.SetAside, h.state.Known, h.watchErr = oldest, setAside, err == nil, err
		h.mu.Unlock()
	}
}

// health keeps a relay's State, and logs what changes it.
type health struct {
	logger *slog.Logger

	mu                sync.Mutex
	state             State
	stepErr, watchErr error
	warned            map[string]time.Time
}

func (h *health) stepped(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.warn("the outbox cannot be relayed; its rows wait", "error", err)
	} else if h.stepErr != nil {
		h.logger.Info("the outbox is relayed again")
	}
	h.stepErr = err
}

func (h *health) saved(b *batch) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Applied += int64(len(b.applied))
	h.state.Failed += int64(len(b.failed))
	h.state.Malformed += int64(b.malformedCount())
	if b.cause != nil {
		h.warn("outbox rows failed, and will be tried again", "rows", len(b.failed), "error", b.cause)
	}
	for problem, rows := range b.malformed {
		h.warn("outbox rows were set aside; see corral outbox status", "id", rows[0].id, "problem", problem)
	}
}

// warn needs mu.
func (h *health) warn(message string, args ...any) {
	if time.Since(h.warned[message]) < quietTime {
		return
	}
	if h.warned == nil {
		h.warned = map[string]time.Time{}
	}
	h.warned[message] = time.Now()
	h.logger.Warn(message, args...)
}
