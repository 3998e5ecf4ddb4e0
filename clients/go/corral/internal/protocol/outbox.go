package protocol

import (
	"fmt"
	"slices"
	"strings"
)

// outboxRowsPerStatement keeps a statement near 1 MiB at most, which every database accepts by default.
const outboxRowsPerStatement = 500

// Dialect is how a kind of database takes rows for the outbox table.
type Dialect struct {
	insert string
	// text and bytes are the formats of a name that a string can hold, and of any other.
	text, bytes string
}

// Each database refuses the other's statements, so that a wrong choice shows at once.
var (
	Postgres = Dialect{"INSERT INTO corral_outbox (namespace, kind, soft, settle_ms, name, name_bytes) VALUES ", "'%s', NULL", "NULL, decode('%x', 'hex')"}
	MySQL    = Dialect{"INSERT INTO `corral_outbox` (namespace, kind, soft, settle_ms, name) VALUES ", "'%s'", "X'%x'"}
)

// Inserts returns the statements that add an invalidation to the outbox.
// The namespace must be valid, and the keys and tags as [Name] returns them.
//
// They are plain ASCII with no placeholders, so they mean the same whatever the
// connection's character set and mode, and no driver needs to prepare them.
func (d Dialect) Inserts(namespace string, keys, tags []string, all, soft bool, settleMs uint64) []string {
	rows := make([]string, 0, len(keys)+len(tags)+1)
	add := func(kind, name string) {
		format := d.text
		if strings.ContainsFunc(name, needsHex) {
			format = d.bytes
		}
		rows = append(rows, fmt.Sprintf("('%s', '%s', %t, %d, "+format+")", namespace, kind, soft, settleMs, name))
	}
	for _, key := range keys {
		add("key", key)
	}
	for _, tag := range tags {
		add("tag", tag)
	}
	if all {
		add("all", "")
	}
	var statements []string
	for part := range slices.Chunk(rows, outboxRowsPerStatement) {
		statements = append(statements, d.insert+strings.Join(part, ", "))
	}
	return statements
}

// needsHex is true of what could end a string, escape in one, pass for a placeholder or be transcoded.
func needsHex(r rune) bool { return r < ' ' || r > '~' || r == '\'' || r == '\\' || r == '?' }
