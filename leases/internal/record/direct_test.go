package record_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"hash/crc32"
	"math"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/leases/internal/record"
)

var update = flag.Bool("update", false, "write the vectors of direct reads")

const (
	directVectors = "../../../conformance/vectors/direct-reads.json"
	storedAt      = 1_800_000_000_000
	stamp         = (storedAt - 60_000) * 1000
)

const directRule = "A direct reader serves a record only if all of these hold, and otherwise asks a server. " +
	"The field m is an 8-byte revision that is neither all zeros nor all ones, then a corral.stored.v1.Record whose last five bytes " +
	"are its field 15, the CRC-32C of the record's bytes before it. min_reader is at most 1. It has a value, whose size is the length " +
	"of the field v or V (absent: 0). filled is above soft_fence and hard_fence. now_ms is before stored_at + fresh_ms. " +
	"With tags, a ledger that was read after the call began also has the stamp's incarnation, which is not 0; the stamp's counter is " +
	"at least the floor, the watermark and each tag's s: and h: score; and, if the value has a rebuild_ms, (stored_at - rebuild_ms) is at least each tag's " +
	"u: score and, unless the value is restamped, the floor, both divided by 1,000 and rounded down. Scores count without their sign, and an absent one as 0. " +
	"For a part of another value, the value's provisional_until must also be 0 or absent and, if it has a rebuild_ms, (stored_at - rebuild_ms) at least the record's settle_until."

// reading is what a reader finds in Valkey. Each case changes one thing in a fresh entry.
type reading struct {
	record.Record
	record.Moment
	revision uint64
	// damage changes the encoded record.
	damage func(meta []byte) []byte
}

func freshReading() *reading {
	value := &stored.Value{
		Version: math.MaxInt64 - 1, Size: 5, StoredAt: storedAt, FreshMs: 60_000, StaleMs: 3_600_000, StaleIfErrorMs: 1 << 35,
		RebuildMs: new(uint64(200)), Writer: "web-1",
	}
	return &reading{
		Record:   record.Record{Record: &stored.Record{Incarnation: math.MaxUint64, Newest: 300, Filled: 300, SoftFence: 299, HardFence: 299, Value: value}, Bytes: []byte("hello")},
		Moment:   record.Moment{Now: storedAt + 1000},
		revision: 1<<63 + 7,
		damage:   func(meta []byte) []byte { return meta },
	}
}

// tagged gives the value two tags, and the second of them this mark.
func (r *reading) tagged(mark store.Mark) *store.Ledger {
	r.Value.Tags, r.Value.Stamp = []string{"a", "café"}, &stored.Stamp{Incarnation: 1<<52 - 1, Counter: stamp}
	r.Ledger = store.Ledger{Incarnation: 1<<52 - 1, Counter: stamp + 9, Marks: map[string]store.Mark{"café": mark}}
	return &r.Ledger
}

func sealed(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(append(body, 15<<3|5), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func flip(fromEnd int) func(*reading) {
	return func(r *reading) {
		r.damage = func(meta []byte) []byte {
			meta[len(meta)-fromEnd] ^= 1
			return meta
		}
	}
}

var readings = []struct {
	name   string
	served bool
	change func(*reading)
}{
	{"a fresh value", true, func(*reading) {}},
	{"in its last fresh millisecond", true, func(r *reading) { r.Now = storedAt + 59_999 }},
	{"stored by a server whose clock is ahead", true, func(r *reading) { r.Now = storedAt - 5 }},
	{"stored by a Put", true, func(r *reading) { r.Value.RebuildMs = nil }},
	{"a counter", true, func(r *reading) { r.Value.Counter, r.Bytes = true, []byte("-1234") }},
	{"an empty value", true, func(r *reading) { r.Value.Size, r.Bytes = 0, nil }},
	{"not found", true, func(r *reading) { r.Value.Size, r.Value.NotFound, r.Bytes = 0, true, nil }},
	{"being refreshed", true, func(r *reading) { r.Newest, r.Lease = 301, &stored.Lease{Number: 301, LiveUntil: r.Now + 1} }},
	{"its refresh has run out", true, func(r *reading) { r.Newest, r.Lease = 301, &stored.Lease{Number: 301, LiveUntil: r.Now} }},
	{"backing off", true, func(r *reading) { r.Backoff = &stored.Backoff{Failures: 2, RetryAt: r.Now + 1, Message: "down"} }},
	{"its back-off is over", true, func(r *reading) { r.Backoff = &stored.Backoff{Failures: 2, RetryAt: r.Now} }},
	{"callers are told to pass", true, func(r *reading) { r.PassUntil = r.Now + 1 }},
	{"with receipts and an old invalidation", true, func(r *reading) {
		r.Receipts, r.Invalidation = []*stored.Receipt{{Request: 1, Answer: -1}, {Request: 2}}, &stored.Invalidation{At: 1, By: "cli"}
	}},
	{"with fields of a later release", true, func(r *reading) {
		later := protowire.AppendString(protowire.AppendTag(nil, 1000, protowire.BytesType), strings.Repeat("x", 200))
		later = protowire.AppendVarint(protowire.AppendTag(later, 40, protowire.VarintType), math.MaxUint64)
		later = protowire.AppendFixed32(protowire.AppendTag(later, 41, protowire.Fixed32Type), 1)
		later = protowire.AppendFixed64(protowire.AppendTag(later, 42, protowire.Fixed64Type), 1)
		r.ProtoReflect().SetUnknown(later)
		r.Value.ProtoReflect().SetUnknown(later)
	}},
	{"known not to be provisional", true, func(r *reading) { r.Value.ProvisionalUntil = new(int64(0)) }},
	{"provisional", true, func(r *reading) { r.Value.ProvisionalUntil = new(int64(storedAt + 60_000)) }},
	{"a provisional counter", true, func(r *reading) {
		r.Value.ProvisionalUntil, r.Value.RebuildMs, r.Value.Counter = new(int64(storedAt+90_000)), nil, true
	}},
	{"rebuilt once its key had settled", true, func(r *reading) { r.SettleUntil = storedAt - 200 }},
	{"filled by the first release while its key settled", true, func(r *reading) { r.SettleUntil = storedAt + 60_000 }},
	{"put while its key settled", true, func(r *reading) { r.SettleUntil, r.Value.RebuildMs = storedAt+60_000, nil }},
	{"for this reader", true, func(r *reading) { r.MinReader = 1 }},
	{"for a later reader", false, func(r *reading) { r.MinReader = 2 }},
	{"expired", false, func(r *reading) { r.Now = storedAt + 60_000 }},
	{"soft-invalidated", false, func(r *reading) { r.SoftFence = 300 }},
	{"hard-invalidated", false, func(r *reading) { r.HardFence = 300 }},
	{"no value", false, func(r *reading) { r.Value, r.Bytes = nil, nil }},
	{"the bytes are missing", false, func(r *reading) { r.Bytes = nil }},
	{"the bytes are too long", false, func(r *reading) { r.Bytes = []byte("hello!") }},
	{"a revision of zeros", false, func(r *reading) { r.revision = 0 }},
	{"a revision of ones", false, func(r *reading) { r.revision = math.MaxUint64 }},
	{"a wrong checksum", false, flip(1)},
	{"another field in the checksum's place", false, flip(5)},
	{"a flipped bit in the writer's name", false, flip(6)},
	{"only a revision", false, func(r *reading) { r.damage = func([]byte) []byte { return nil } }},
	{"a field cut short, under a right checksum", false, func(r *reading) {
		r.damage = func(meta []byte) []byte { return sealed(meta[:len(meta)-6]) }
	}},

	{"tags that were never invalidated", true, func(r *reading) { r.tagged(store.Mark{}) }},
	{"an inherited tag", true, func(r *reading) { r.tagged(store.Mark{}); r.Value.InheritedTags = 1 }},
	{"a stamp from before any invalidation", true, func(r *reading) { r.tagged(store.Mark{}).Counter, r.Value.Stamp.Counter = 0, 0 }},
	{"a tag invalidated before the rebuild", true, func(r *reading) { r.tagged(store.Mark{Soft: stamp, Hard: stamp}) }},
	{"a tag soft-invalidated since", false, func(r *reading) { r.tagged(store.Mark{Soft: stamp + 1}) }},
	{"a tag hard-invalidated since", false, func(r *reading) { r.tagged(store.Mark{Hard: stamp + 1}) }},
	{"no ledger", false, func(r *reading) { *r.tagged(store.Mark{}) = store.Ledger{} }},
	{"no ledger, and a stamp taken from none", false, func(r *reading) { *r.tagged(store.Mark{}), r.Value.Stamp = store.Ledger{}, &stored.Stamp{} }},
	{"another ledger", false, func(r *reading) { r.tagged(store.Mark{}).Incarnation-- }},
	{"at the floor and the watermark", true, func(r *reading) { r.tagged(store.Mark{}).Floor, r.Ledger.Watermark = stamp, stamp }},
	{"below the floor", false, func(r *reading) { r.tagged(store.Mark{}).Floor = stamp + 1 }},
	{"below the watermark", false, func(r *reading) { r.tagged(store.Mark{}).Watermark = stamp + 1 }},
	{"rebuilt once its tag had settled", true, func(r *reading) { r.tagged(store.Mark{SettleUntil: storedAt - 200}) }},
	{"rebuilt while its tag settled", false, func(r *reading) { r.tagged(store.Mark{SettleUntil: storedAt - 199}) }},
	{"put while its tag settled", true, func(r *reading) {
		r.tagged(store.Mark{SettleUntil: storedAt + 5000})
		r.Value.RebuildMs = nil
	}},
	{"rebuilt while the whole ledger settled", false, settlingLedger},
	{"restamped while the whole ledger settled", true, func(r *reading) {
		settlingLedger(r)
		r.Value.Restamped = true
	}},
}

func settlingLedger(r *reading) {
	const floor = (storedAt + 5000) * 1000
	ledger := r.tagged(store.Mark{})
	ledger.Floor, ledger.Counter, r.Value.Stamp.Counter = floor, floor, floor
}

// serversAnswer is the server's hit, if it gives one without changing the record or
// cutting the value's life short. The store, not a rule, refuses the two revisions.
func (r *reading) serversAnswer(meta []byte) (hit *corralv1.Entry, mayRefresh bool) {
	loaded, err := record.Decode(store.Record{Revision: r.revision, Meta: meta, Value: r.Bytes})
	if err != nil || r.revision == math.MaxUint64 || loaded.MinReader > 1 || loaded.NeedsRestamp(r.Moment) {
		return nil, false
	}
	hit = loaded.Entry(r.Moment)
	if hit.GetFreshness() != corralv1.Freshness_FRESHNESS_FRESH || r.Now+int64(hit.FreshForMs) != storedAt+int64(r.Value.FreshMs) {
		return nil, false
	}
	due := &record.Want{AcquireLeaseRequest: &corralv1.AcquireLeaseRequest{MinFreshMs: math.MaxUint64}}
	due.NoteFirstRead(&loaded, r.Moment)
	return hit, loaded.Decide(due, r.Moment).Step == record.Grant
}

// scores is the ledger as Valkey has it.
func scores(ledger store.Ledger) map[string]int64 {
	all := map[string]int64{}
	add := func(member string, score int64) {
		if score != 0 {
			all[member] = score
		}
	}
	for member, number := range map[string]uint64{"incarnation": ledger.Incarnation, "counter": ledger.Counter, "floor": ledger.Floor, "watermark": ledger.Watermark} {
		add(member, -int64(number))
	}
	for tag, mark := range ledger.Marks {
		add("s:"+tag, int64(mark.Soft))
		add("h:"+tag, int64(mark.Hard))
		add("u:"+tag, mark.SettleUntil*1000)
	}
	return all
}

func TestTheVectorsOfDirectReadsAreWhatTheServersRulesSay(t *testing.T) {
	var cases []string
	for _, c := range readings {
		r := freshReading()
		c.change(r)
		meta, err := r.Marshal()
		if err != nil {
			t.Fatal(err)
		}
		meta = r.damage(meta)
		hit, mayRefresh := r.serversAnswer(meta)
		if c.served != (hit != nil) {
			t.Errorf("%s: the server's plain hit is %v", c.name, hit)
		}
		vector := struct {
			Name       string           `json:"name"`
			M          string           `json:"m_hex"`
			V          *string          `json:"v"`
			Ledger     map[string]int64 `json:"ledger"`
			Now        int64            `json:"now_ms"`
			Entry      map[string]any   `json:"entry"`
			MayRefresh bool             `json:"may_refresh"`
			AsPart     bool             `json:"as_part"`
		}{Name: c.name, M: hex.EncodeToString(append(binary.BigEndian.AppendUint64(nil, r.revision), meta...)), Ledger: scores(r.Ledger), Now: r.Now, MayRefresh: mayRefresh}
		if r.Bytes != nil {
			vector.V = new(string(r.Bytes))
		}
		if hit != nil {
			vector.AsPart = hit.ProvisionalMs == nil
			vector.Entry = map[string]any{
				"version": asJSON(t, hit.Version), "not_found": hit.NotFound, "counter": hit.Counter, "tags": append([]string{}, hit.Tags...),
				"age_ms": hit.AgeMs, "rebuild_ms": hit.RebuildMs,
				"fresh_for_ms": hit.FreshForMs, "stale_for_ms": hit.StaleForMs, "stale_if_error_for_ms": hit.StaleIfErrorForMs,
			}
		}
		cases = append(cases, "    "+asJSON(t, vector))
	}

	fields := asJSON(t, map[string]string{
		"m_hex":       "The record's field m, in hexadecimal.",
		"v":           "Its field v; null if it has none.",
		"ledger":      "The members of the namespace's ledger, with their scores.",
		"entry":       "What is served, as a server's Entry would describe it, with the version as decimal text; null if a server must be asked.",
		"as_part":     "Whether the entry may also be served as a part of another value. If not, it is provisional, and a server must be asked for its end.",
		"may_refresh": "Whether a served entry draws for an early refresh: not while now_ms is before its lease's live_until, its back-off's retry_at or pass_until.",
	})
	want := []byte("{\n  \"rule\": " + asJSON(t, directRule) + ",\n  \"fields\": " + fields + ",\n  \"cases\": [\n" + strings.Join(cases, ",\n") + "\n  ]\n}\n")
	if *update {
		if err := os.WriteFile(directVectors, want, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(directVectors); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is out of date (%v): run this test with -update", directVectors, err)
	}
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
