// Package lease looks after a client's leases from grant to end: it holds them
// while their loaders run, then fills or releases them.
package lease

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/corral-cache/corral/clients/go/corral/internal/calls"
	"github.com/corral-cache/corral/clients/go/corral/internal/coalesce"
	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// Lease is a granted lease. Several callers may have been told of it. One claims
// it, and must end it with [Keeper.End] or [Keeper.GiveUp].
type Lease struct {
	key, token string
	// station is that of the server that granted it.
	station *station
	claimed atomic.Bool

	// adopted says that a hold took it at its grant.
	adopted bool
	// holds are the streams that may hold it, and heldUntil is when MaxHold is up.
	// Keeper.mu guards both.
	holds     []*hold
	heldUntil time.Time

	// Fill ends the lease if fill is set, and otherwise ReleaseLease does.
	fill    *corralv1.FillRequest
	ends    protocol.Ends
	failure *corralv1.Failure
	pass    bool
	// filled or fillErr is the last Fill's outcome. fillAlone says that the batch
	// which the Fill was in may be to blame.
	filled    *corralv1.FillResponse
	fillErr   error
	fillAlone bool
	released  bool

	ended chan struct{}
	entry *corralv1.Entry
}

// Claim reports whether the caller is the first to claim l, which may be nil.
func (l *Lease) Claim() bool { return l != nil && l.claimed.CompareAndSwap(false, true) }

// Token returns the token of the grant.
func (l *Lease) Token() string { return l.token }

// Ended is closed after the first try to fill or release the lease.
func (l *Lease) Ended() <-chan struct{} { return l.ended }

// Share leaves the rebuild's result for the callers that did not get to claim the lease.
func (l *Lease) Share(entry *corralv1.Entry) { l.entry = entry }

// Shared returns what Share was given, or nil. It may be called once Ended is closed.
func (l *Lease) Shared() *corralv1.Entry { return l.entry }

// Options configures a Keeper. Every field is required.
type Options struct {
	// MaxHold and Timeout are the client's options of those names.
	MaxHold, Timeout time.Duration
	Logger           *slog.Logger
	// Wrote is told of the keys of each Fill, even of one that failed: it may have applied.
	Wrote func(keys []string)
}

// Keeper holds and ends the leases of one client.
type Keeper struct {
	opts    Options
	conn    *calls.Conn
	senders *coalesce.Senders
	resends *semaphore.Weighted

	// mu guards stations, and the links between stations, holds and leases.
	mu sync.Mutex
	// stations has the servers that have granted a lease, less those that had been
	// retired when the last one was added.
	stations map[*fleet.Server]*station
}

// A station is what the leases that one server granted have in common.
type station struct {
	server *fleet.Server
	// adopter is the newest hold that may adopt the server's grants, or nil.
	adopter *hold
	// unheld gathers leases into new holds, and fills gathers Fills into BatchFills.
	unheld *coalesce.Batcher[work]
	fills  *coalesce.Batcher[work]
}

// NewKeeper returns a keeper with no leases.
func NewKeeper(conn *calls.Conn, senders *coalesce.Senders, opts Options) *Keeper {
	return &Keeper{opts: opts, conn: conn, senders: senders, resends: semaphore.NewWeighted(maxResends), stations: map[*fleet.Server]*station{}}
}

// stationOf needs mu.
func (k *Keeper) stationOf(server *fleet.Server) *station {
	s := k.stations[server]
	if s == nil {
		maps.DeleteFunc(k.stations, func(old *fleet.Server, _ *station) bool { return old.Retired() })
		s = &station{server: server, unheld: k.batcher(k.holdTogether)}
		s.fills = k.batcher(func(ctx context.Context, leases []*Lease) { k.sendFills(ctx, server, leases) })
		k.stations[server] = s
	}
	return s
}

// work is one rebuild's share of a call that several rebuilds make together.
type work struct {
	ctx    context.Context
	leases []*Lease
}

func (k *Keeper) batcher(send func(context.Context, []*Lease)) *coalesce.Batcher[work] {
	return coalesce.NewBatcher(k.senders, func(batch []work) {
		leases := make([]*Lease, 0, len(batch))
		for _, w := range batch {
			leases = append(leases, w.leases...)
		}
		parent := max(0, slices.IndexFunc(batch, func(w work) bool { return calls.Sampled(w.ctx) }))
		send(batch[parent].ctx, leases)
	})
}
