package protocol

import (
	"encoding/binary"
	"hash/crc32"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// ReaderVersion is what the min_reader of a record or a voucher is compared with.
const ReaderVersion = 1

const (
	revisionSize = 8
	checksumTag  = 15<<3 | byte(protowire.Fixed32Type)
	checksumSize = 5

	// A ledger is asked for three members of its header, and then three for each tag.
	headerMembers, tagMembers = 3, 3
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Record is what a direct reader needs of a stored record. Its fields are those of
// internal/stored, and its times are Unix milliseconds.
type Record struct {
	Tags []string

	bytes                                  []byte
	softFence, hardFence, filled           uint64
	liveUntil, retryAt, passUntil          int64
	settleUntil, provisionalUntil          int64
	version                                uint64
	storedAt                               int64
	freshMs, staleMs, staleIfErrorMs       uint64
	rebuildMs, incarnation, stamp          uint64
	size, minReader                        uint32
	rebuilt                                bool
	notFound, counter, restamped, unparsed bool
}

// Fresh reads a record's field m and its value into r, and reports whether it is plainly
// fresh as far as the record can say. One with Tags must pass [Record.Unfenced] too.
func (r *Record) Fresh(m, value []byte, now int64) bool {
	*r = Record{bytes: value}
	end := len(m) - checksumSize
	if end < revisionSize {
		return false
	}
	if revision := binary.BigEndian.Uint64(m); revision == 0 || revision == math.MaxUint64 {
		return false
	}
	body := m[revisionSize:end]
	if m[end] != checksumTag || binary.LittleEndian.Uint32(m[end+1:]) != crc32.Checksum(body, castagnoli) {
		return false
	}
	r.decode(body, inRecord)
	// A record with no value has no fresh time.
	return !r.unparsed && r.minReader <= ReaderVersion && int(r.size) == len(value) &&
		r.filled > r.softFence && r.filled > r.hardFence && now < r.storedAt+int64(r.freshMs)
}

// LedgerMembers lists the members whose scores [Record.Unfenced] takes.
func LedgerMembers(tags []string) []string {
	members := append(make([]string, 0, headerMembers+tagMembers*len(tags)), "incarnation", "floor", "watermark")
	for _, tag := range tags {
		members = append(members, "s:"+tag, "h:"+tag, "u:"+tag)
	}
	return members
}

// Unfenced reports whether the ledger leaves the value as it is. The scores are those of
// LedgerMembers(r.Tags), with 0 for an absent one, and were read after the call began.
func (r *Record) Unfenced(scores []float64) bool {
	if len(scores) != headerMembers+tagMembers*len(r.Tags) {
		return false
	}
	number := func(i int) uint64 { return uint64(math.Abs(scores[i])) }
	settled := func(until uint64) bool { return !r.rebuilt || r.storedAt-int64(r.rebuildMs) >= int64(until/1000) }
	incarnation, floor, watermark := number(0), number(1), number(2)
	if incarnation == 0 || incarnation != r.incarnation || r.stamp < floor || r.stamp < watermark || !r.restamped && !settled(floor) {
		return false
	}
	for i := headerMembers; i < len(scores); i += tagMembers {
		if r.stamp < number(i) || r.stamp < number(i+1) || !settled(number(i+2)) {
			return false
		}
	}
	return true
}

// Describe makes an empty entry the one that a server would answer with.
func (r *Record) Describe(entry *corralv1.Entry, now int64) {
	entry.Value, entry.NotFound, entry.Version, entry.Counter, entry.Tags = r.bytes, r.notFound, r.version, r.counter, r.Tags
	entry.Freshness, entry.AgeMs, entry.RebuildMs = corralv1.Freshness_FRESHNESS_FRESH, uint64(max(0, now-r.storedAt)), r.rebuildMs
	entry.FreshForMs, entry.StaleForMs, entry.StaleIfErrorForMs = uint64(r.storedAt+int64(r.freshMs)-now), r.staleMs, r.staleIfErrorMs
}

// MayBePart reports whether a value that is plainly fresh is not provisional either. If it
// may be, only a server can say when it and what is built from it must end.
func (r *Record) MayBePart() bool {
	return r.provisionalUntil == 0 && (!r.rebuilt || r.storedAt-int64(r.rebuildMs) >= r.settleUntil)
}

// MayRefresh reports whether a server could grant an early refresh now.
func (r *Record) MayRefresh(now int64) bool { return now >= max(r.liveUntil, r.retryAt, r.passUntil) }

// A field's key is the message that it is in, its number and its wire type.
const (
	varint  = uint64(protowire.VarintType)
	fixed64 = uint64(protowire.Fixed64Type)
	nested  = uint64(protowire.BytesType)
)

const (
	inRecord uint64 = iota << 32
	inValue
	inStamp
	inLease
	inBackoff
)

// decode does the generated decoder's job with no allocation but the tags', and skips
// what the rule does not need, such as a counter's 128 receipts.
func (r *Record) decode(data []byte, in uint64) {
	for len(data) > 0 {
		var number uint64
		var content []byte
		// Today's tags are one byte.
		field, kind, n := protowire.Number(data[0]>>3), protowire.Type(data[0]&7), 1
		if data[0] >= 0x80 || field == 0 {
			field, kind, n = protowire.ConsumeTag(data)
		}
		if n >= 0 {
			switch data = data[n:]; kind {
			case protowire.VarintType:
				number, n = protowire.ConsumeVarint(data)
			case protowire.Fixed64Type:
				number, n = protowire.ConsumeFixed64(data)
			case protowire.BytesType:
				content, n = protowire.ConsumeBytes(data)
			default:
				n = protowire.ConsumeFieldValue(field, kind, data)
			}
		}
		if n < 0 || field > protowire.MaxValidNumber {
			r.unparsed = true
			return
		}
		data = data[n:]
		r.set(in|protowire.EncodeTag(field, kind), number, content)
	}
}

func (r *Record) set(key, number uint64, content []byte) {
	switch key {
	case inRecord | 3<<3 | varint:
		r.softFence = number
	case inRecord | 4<<3 | varint:
		r.hardFence = number
	case inRecord | 5<<3 | varint:
		r.filled = number
	case inRecord | 6<<3 | nested:
		r.decode(content, inValue)
	case inRecord | 7<<3 | nested:
		r.decode(content, inLease)
	case inRecord | 9<<3 | nested:
		r.decode(content, inBackoff)
	case inRecord | 10<<3 | varint:
		r.passUntil = int64(number)
	case inRecord | 11<<3 | varint:
		r.settleUntil = int64(number)
	case inRecord | 14<<3 | varint:
		r.minReader = uint32(number)

	case inValue | 1<<3 | fixed64:
		r.version = number
	case inValue | 2<<3 | varint:
		r.size = uint32(number)
	case inValue | 3<<3 | varint:
		r.notFound = number != 0
	case inValue | 4<<3 | varint:
		r.storedAt = int64(number)
	case inValue | 5<<3 | varint:
		r.freshMs = number
	case inValue | 6<<3 | varint:
		r.staleMs = number
	case inValue | 7<<3 | varint:
		r.staleIfErrorMs = number
	case inValue | 8<<3 | varint:
		r.rebuildMs, r.rebuilt = number, true
	case inValue | 9<<3 | nested:
		r.Tags = append(r.Tags, string(content))
	case inValue | 10<<3 | nested:
		r.decode(content, inStamp)
	case inValue | 11<<3 | varint:
		r.counter = number != 0
	case inValue | 13<<3 | varint:
		r.restamped = number != 0
	case inValue | 14<<3 | varint:
		r.provisionalUntil = int64(number)

	case inStamp | 1<<3 | fixed64:
		r.incarnation = number
	case inStamp | 2<<3 | varint:
		r.stamp = number
	case inLease | 4<<3 | varint:
		r.liveUntil = int64(number)
	case inBackoff | 3<<3 | varint:
		r.retryAt = int64(number)
	}
}
