package leases

import (
	"context"
	"slices"
	"strconv"

	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/leases/internal/record"
)

const (
	// notesNamespace has the notes of nested waits, as records. No request can name it.
	notesNamespace = "~waits"
	// A lease's note lists the waits that its holder is in, and a wait's note the leases that it awaits.
	leaseNote, waitNote = "lease:", "wait:"
	// notesPage bounds the notes in one store call, and maxNotesRead those in one search.
	notesPage    = 1000
	maxNotesRead = 100_000
)

func noteKey(kind string, id uint64) string { return kind + strconv.FormatUint(id, 16) }

// changeNotes applies a rule to notes, and returns the ids of those that it did not change.
func (c *Coordinator) changeNotes(ctx context.Context, kind string, ids []uint64, rule func(*record.Record) bool) (unchanged []uint64) {
	for page := range slices.Chunk(ids, notesPage) {
		updates, changed := make([]*update, len(page)), make([]bool, len(page))
		for i, id := range page {
			updates[i] = &update{key: noteKey(kind, id), rule: func(r *record.Record, _ record.Moment) bool {
				changed[i] = rule(r)
				return changed[i]
			}}
		}
		c.update(ctx, notesNamespace, updates...)
		for i, u := range updates {
			if u.err != nil || !changed[i] {
				unchanged = append(unchanged, page[i])
			}
		}
	}
	return unchanged
}

// noteHolding adds a wait to the notes of leases, and returns those that still lack it.
func (c *Coordinator) noteHolding(ctx context.Context, wait *stored.Wait, leases []uint64) []uint64 {
	mention := &stored.Wait{Id: wait.Id, KeepUntil: wait.KeepUntil}
	return c.changeNotes(ctx, leaseNote, leases, func(r *record.Record) bool { return r.NoteWait(mention) })
}

func (c *Coordinator) noteWait(ctx context.Context, wait *stored.Wait) (ok bool) {
	return len(c.changeNotes(ctx, waitNote, []uint64{wait.Id}, func(r *record.Record) bool { return r.NoteWait(wait) })) == 0
}

// dropWait takes a wait out of all its notes. What it fails to remove expires, and proves no cycle meanwhile.
func (c *Coordinator) dropWait(ctx context.Context, id uint64, leases []uint64) {
	drop := func(r *record.Record) bool { return r.DropWait(id) }
	c.changeNotes(ctx, waitNote, []uint64{id}, drop)
	c.changeNotes(ctx, leaseNote, leases, drop)
}

// noteReader reads each note of one kind at most once.
type noteReader struct {
	*Coordinator
	kind string
	read map[uint64]bool
}

// each visits the waits in the notes. A note that cannot be read counts as empty.
func (nr noteReader) each(ctx context.Context, ids []uint64, visit func(note uint64, wait *stored.Wait)) {
	var unread []uint64
	for _, id := range ids {
		if !nr.read[id] && len(nr.read) < maxNotesRead {
			nr.read[id], unread = true, append(unread, id)
		}
	}
	for page := range slices.Chunk(unread, notesPage) {
		keys := make([]string, len(page))
		for i, id := range page {
			keys[i] = noteKey(nr.kind, id)
		}
		for i, snap := range nr.load(ctx, notesNamespace, keys, store.MetaOnly) {
			for _, wait := range snap.GetWaits() {
				visit(page[i], wait)
			}
		}
	}
}

// readGraph follows the notes from the leases that a wait awaits, until they end or the wait is over.
func (c *Coordinator) readGraph(ctx context.Context, own *stored.Wait, leases []uint64, over <-chan struct{}) *waitGraph {
	g := &waitGraph{own: own, waits: map[uint64]*stored.Wait{}, waitsOf: map[uint64][]uint64{}}
	ofLeases, ofWaits := noteReader{c, leaseNote, map[uint64]bool{}}, noteReader{c, waitNote, map[uint64]bool{own.Id: true}}
	for len(leases) > 0 {
		select {
		case <-over:
			return g
		default:
		}
		var waits []uint64
		ofLeases.each(ctx, leases, func(lease uint64, wait *stored.Wait) {
			g.waitsOf[lease], waits = append(g.waitsOf[lease], wait.Id), append(waits, wait.Id)
		})
		leases = nil
		ofWaits.each(ctx, waits, func(_ uint64, wait *stored.Wait) {
			if older(wait, own) {
				g.waits[wait.Id], leases = wait, append(leases, wait.Awaited...)
			}
		})
	}
	return g
}
