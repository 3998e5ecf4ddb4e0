package outbox

import (
	"fmt"
	"strings"
)

// mysql is MySQL and MariaDB.
type mysql struct{}

// Blobs take any bytes of any length, so no value fails an application's INSERT.
func (mysql) install() []string {
	return []string{`CREATE TABLE IF NOT EXISTS corral_outbox (
  id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  namespace LONGBLOB DEFAULT ('default'),
  kind LONGBLOB,
  name LONGBLOB,
  soft BOOLEAN DEFAULT FALSE,
  settle_ms BIGINT DEFAULT 0,
  created_at DATETIME(6) DEFAULT (UTC_TIMESTAMP(6)),
  due_ms BIGINT DEFAULT 0,
  problem TEXT,
  KEY corral_outbox_due (due_ms, created_at)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4`}
}

func (m mysql) now() string { return m.millis("UTC_TIMESTAMP(6)") }

func (mysql) millis(column string) string {
	return "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', " + column + ") DIV 1000)"
}

func (mysql) begin() string { return "" }

func (mysql) bytes(column string) string { return column }

func (mysql) name() string {
	return fmt.Sprintf("IF(LENGTH(name) > %d, CAST(CONCAT('%s', SHA2(name, 256)) AS BINARY), name)", maxName, digestPrefix)
}

func (mysql) byDue() string { return "corral_outbox FORCE INDEX (corral_outbox_due)" }

// only looks each id up by itself. With a list after IN, the server may read other rows
// too, and then waits for any that an application has yet to commit.
func (mysql) only(ids string) string {
	return "JSON_TABLE('[" + ids + "]', '$[*]' COLUMNS (id BIGINT PATH '$')) AS taken STRAIGHT_JOIN corral_outbox FORCE INDEX (PRIMARY) ON corral_outbox.id = taken.id"
}

func (m mysql) remove(ids string) string { return "DELETE corral_outbox FROM " + m.only(ids) }

func (m mysql) update(ids, assignments string) string {
	return "UPDATE " + m.only(ids) + " SET " + assignments
}

// Anything but plain ASCII is in hex, which means the same in each sql_mode and character set.
func (mysql) text(value string) string {
	if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' }) {
		return fmt.Sprintf("_utf8mb4 X'%x'", value)
	}
	return "'" + strings.ReplaceAll(value, "'", "''") + "'"
}
