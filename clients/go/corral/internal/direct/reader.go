// Package direct reads plainly fresh values from Valkey, as "Reading Valkey directly" in
// docs/api.md allows. It never writes, and says only whether a key is a hit.
//
// A caller uses the voucher and the sockets that are there, and waits for nothing but its own
// read. Goroutines of the reader's own renew the voucher, find the primaries, and dial and check each.
package direct

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/valkey-io/valkey-go"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/l1"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/locate"
)

const (
	// maxKeys is the most that are asked for at once, since Valkey buffers all their values.
	maxKeys = 250
	// hintBytes bounds the memory of which tags the keys had.
	hintBytes = 4 << 20
)

// Options configures a Reader. Every field is required.
type Options struct {
	Namespace string
	// Timeout is how long Valkey may be silent.
	Timeout time.Duration
	Fleet   *fleet.Fleet
	Logger  *slog.Logger
	// DropCopies empties every L1.
	DropCopies func()
}

// Reader reads one namespace.
type Reader struct {
	opts   Options
	life   *life.Group
	target valkey.ClientOption
	ledger string

	voucher atomic.Pointer[voucher]
	routes  atomic.Pointer[routes]
	findNow signal
	hints   *otter.Cache[string, *hint]
	notices notices
	tally   tally
}

// A hint is the tags that a key had, so that its next read can ask the ledger at once.
type hint struct{ tags, members []string }

func weighHint(key string, h *hint) uint32 {
	size := 128 + len(key)
	for _, tag := range h.tags {
		size += 4 * (24 + len(tag))
	}
	return uint32(size)
}

// Start returns at once. The reader works until the group ends.
func Start(group *life.Group, target valkey.ClientOption, opts Options) *Reader {
	opts.Namespace = cmp.Or(opts.Namespace, "default")
	r := &Reader{
		opts: opts, life: group, target: target, ledger: locate.Ledger(opts.Namespace), findNow: make(signal, 1),
		notices: notices{logger: opts.Logger, seen: map[string]time.Time{}},
		hints:   otter.Must(&otter.Options[string, *hint]{MaximumWeight: hintBytes, Weigher: weighHint, Executor: func(maintain func()) { maintain() }}),
	}
	r.voucher.Store(new(voucher))
	r.routes.Store(new(routes))
	group.Go(r.followVouchers)
	group.Go(r.followPrimaries)
	return r
}

// A Read is one key's part of a call.
type Read struct {
	key string
	// hit says that the value is plainly fresh. Otherwise a server must be asked.
	hit bool

	record protocol.Record
	now    int64
	// hint has the tags that the ledger was asked about.
	hint *hint
}

// Describe makes an empty entry that of the hit.
func (r *Read) Describe(entry *corralv1.Entry) { r.record.Describe(entry, r.now) }

// MayBePart reports whether another value may be built from the hit.
func (r *Read) MayBePart() bool { return r.record.MayBePart() }

// MayRefresh reports whether the hit must draw for an early refresh.
func (r *Read) MayRefresh() bool { return r.record.MayRefresh(r.now) }

// Count adds a hit that was served to the next report.
func (r *Reader) Count(key string) { r.tally.add(key) }

// ClockError is how much less fresh time a hit may show than a server would.
func (r *Reader) ClockError() time.Duration { return r.voucher.Load().took }

// A call is the memory that one call of Read works in.
type call struct {
	reads         []Read
	first, second round
}

var calls = sync.Pool{New: func() any { return new(call) }}

// Read reads that many keys, named as a server would be sent them. It calls hit, in order, for
// each one that is plainly fresh, with a Read that must not be kept. It takes at most half of
// the time that ctx has left, so that a server can still be asked.
func (r *Reader) Read(ctx context.Context, count int, key func(i int) string, hit func(i int, read *Read)) {
	if deadline, ok := ctx.Deadline(); ok {
		if half := time.Until(deadline) / 2; half < r.opts.Timeout {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, half)
			defer cancel()
		}
	}
	c, _ := calls.Get().(*call)
	for from := 0; from < count && ctx.Err() == nil; from += maxKeys {
		for i := from; i < min(from+maxKeys, count); i++ {
			c.reads = append(c.reads, Read{key: key(i)})
		}
		r.judge(ctx, c)
		for i := range c.reads {
			if c.reads[i].hit {
				hit(from+i, &c.reads[i])
			}
		}
		clear(c.reads)
		c.reads = c.reads[:0]
		c.first.reset()
		c.second.reset()
	}
	calls.Put(c)
}

// judge finds which of a call's reads are hits.
func (r *Reader) judge(ctx context.Context, c *call) {
	v, now := r.voucher.Load(), l1.Now()
	if now >= v.expires || len(v.primaries) == 0 || r.life.Ended() {
		return
	}
	hinted := r.hints.EstimatedSize() > 0
	for i := range c.reads {
		read, name := &c.reads[i], locate.Record(r.opts.Namespace, c.reads[i].key)
		if l := r.linkOf(v, name); l != nil {
			c.first.add(step{read: read}, l, l.shared.B().Hmget().Key(name).Field("m", "v", "V").Build())
			if hinted {
				read.hint, _ = r.hints.GetIfPresent(read.key)
			}
			if read.hint != nil {
				r.askLedger(v, &c.first, read)
			}
		}
	}
	c.first.run(ctx, r)

	steps, clock := c.first.steps, v.clock(now)
	for i, s := range steps {
		read := s.read
		if s.ledger || !read.fresh(c.first.reply(s), clock) {
			continue
		}
		switch tags := read.record.Tags; {
		case len(tags) == 0:
			if read.hit = true; read.hint != nil {
				r.hints.Invalidate(read.key)
			}
		case read.hint == nil || !slices.Equal(tags, read.hint.tags):
			read.hint = &hint{tags, protocol.LedgerMembers(tags)}
			r.hints.Set(read.key, read.hint)
			r.askLedger(v, &c.second, read)
		case i+1 < len(steps) && steps[i+1].ledger:
			read.hit = read.unfenced(c.first.reply(steps[i+1]))
		}
	}
	c.second.run(ctx, r)
	for _, s := range c.second.steps {
		s.read.hit = s.read.unfenced(c.second.reply(s))
	}
}

// linkOf returns nil unless the key may be read directly.
func (r *Reader) linkOf(v *voucher, name string) *link {
	if n := r.routes.Load().nodeOf(name); n != nil {
		if l := n.link.Load(); l != nil && v.has(l.process) && l.shared.open.Err() == nil {
			return l
		}
	}
	return nil
}

func (r *Reader) askLedger(v *voucher, o *round, read *Read) {
	if l := r.linkOf(v, r.ledger); l != nil {
		o.add(step{read: read, ledger: true}, l, l.shared.B().Zmscore().Key(r.ledger).Member(read.hint.members...).Build())
	}
}

func (r *Read) fresh(reply *valkey.ValkeyResult, now int64) bool {
	fields, err := reply.ToArray()
	if err != nil || len(fields) != 3 || fields[0].IsNil() {
		return false
	}
	m, _ := fields[0].AsBytes()
	var value []byte
	for i := 1; i < len(fields); i++ {
		if !fields[i].IsNil() {
			value, _ = fields[i].AsBytes()
		}
	}
	r.now = now
	return r.record.Fresh(m, value, now)
}

func (r *Read) unfenced(reply *valkey.ValkeyResult) bool {
	members, err := reply.ToArray()
	scores := make([]float64, 0, 16)
	for i := 0; i < len(members) && err == nil; i++ {
		var score float64
		if !members[i].IsNil() {
			score, err = members[i].AsFloat64()
		}
		scores = append(scores, score)
	}
	return err == nil && r.record.Unfenced(scores)
}
