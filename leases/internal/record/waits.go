package record

import (
	"slices"

	"github.com/corral-cache/corral/internal/stored"
)

// maxWaits bounds the waits in one note.
const maxWaits = 4096

// ID stands for the lease in notes of waits. It is random, so it needs no key or namespace.
func (t Token) ID() uint64 { return t.version }

// LiveLeaseID is the ID of the record's lease; 0 if there is none, or it has run out.
func (r *Record) LiveLeaseID(now int64) uint64 {
	if now >= r.Lease.GetLiveUntil() {
		return 0
	}
	return r.TokenOf(r.Lease).ID()
}

// NoteWait adds a wait to a note, or replaces it. It reports false if the note is full.
func (r *Record) NoteWait(wait *stored.Wait) bool {
	if r.DropWait(wait.Id); len(r.Waits) >= maxWaits {
		return false
	}
	r.Waits = append(r.Waits, wait)
	return true
}

// DropWait takes a wait out of a note, and reports whether it was there.
func (r *Record) DropWait(id uint64) bool {
	had := len(r.Waits)
	r.Waits = slices.DeleteFunc(r.Waits, func(wait *stored.Wait) bool { return wait.Id == id })
	return len(r.Waits) < had
}
