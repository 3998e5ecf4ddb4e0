package outbox

import (
	"context"
	"fmt"
	"strings"
)

// pgTable is the columns of pg_class c and pg_namespace n that tableFields takes.
const pgTable = "n.nspname, c.relname, pg_table_is_visible(c.oid), c.relkind::text"

func tableFields(t *table) []any { return []any{&t.schema, &t.name, &t.local, &t.kind} }

func columnFields(c *column) []any { return []any{&c.name, &c.class} }

func triggerFields(t *trigger) []any {
	return append(tableFields(&t.table), &t.name, &t.source, &t.enabled)
}

func (postgres) quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (p postgres) qualified(t table) string { return p.quote(t.schema) + "." + p.quote(t.name) }

func (p postgres) regclass(t table) string { return p.text(p.qualified(t)) + "::regclass" }

// The names are compared as text, because PostgreSQL would cut one of its own type to 63 bytes.
func (p postgres) table(ctx context.Context, db querier, schema, name string) ([]table, error) {
	where := "pg_table_is_visible(c.oid)"
	if schema != "" {
		where = "n.nspname = " + p.text(schema) + "::text"
	}
	return collect(ctx, db, fmt.Sprintf("SELECT %s FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relname = %s::text AND %s",
		pgTable, p.text(name), where), tableFields)
}

// pgColumns is a table's columns a, and their types y. A domain has the output function of its base type.
const (
	pgColumns = "pg_attribute a JOIN pg_type y ON y.oid = a.atttypid WHERE a.attnum > 0 AND NOT a.attisdropped AND a.attrelid = "
	pgClass   = "CASE y.typoutput WHEN 'byteaout'::regproc THEN '" + classBytes + "' WHEN 'inet_out'::regproc THEN 'inet' ELSE '' END"
)

func (p postgres) columns(ctx context.Context, db querier, t table) ([]column, error) {
	return collect(ctx, db, "SELECT a.attname, "+pgClass+" FROM "+pgColumns+p.regclass(t)+" ORDER BY a.attnum", columnFields)
}

// A trigger's argument marks the copies on partitions and child tables.
func (postgres) triggers(ctx context.Context, db querier) ([]trigger, error) {
	return collect(ctx, db, "SELECT "+pgTable+`, g.tgname, f.prosrc, g.tgenabled <> 'D'
FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid JOIN pg_class c ON c.oid = g.tgrelid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE starts_with(f.proname, 'corral_track_') AND g.tgparentid = 0 AND g.tgnargs = 0 ORDER BY 1, 2, 5`, triggerFields)
}

// relative is a table that a tracked one includes: itself, a partition or a child table.
type relative struct {
	table
	partition, inherits bool
	owner               string
}

// family returns the table first.
func (p postgres) family(ctx context.Context, db querier, t table) ([]relative, error) {
	query := fmt.Sprintf(`WITH RECURSIVE family(id) AS (SELECT %s::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
SELECT %s, c.relispartition, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = id), pg_get_userbyid(c.relowner)
FROM family JOIN pg_class c ON c.oid = id JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p') ORDER BY id <> %[1]s::oid, 1, 2`, p.regclass(t), pgTable)
	return collect(ctx, db, query, func(r *relative) []any { return append(tableFields(&r.table), &r.partition, &r.inherits, &r.owner) })
}

// outboxSchema is where the outbox is, or where install would make it.
func (postgres) outboxSchema(ctx context.Context, db querier) (string, error) {
	schemas, err := collect(ctx, db, `SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass('corral_outbox')), current_schema(), 'public')`, itself[string])
	if err != nil {
		return "", err
	}
	return schemas[0], nil
}

func (postgres) cautions(_ context.Context, _ querier, t table) ([]string, error) {
	if t.kind == "p" {
		return []string{"triggers do not see a partition of " + t.String() + " being attached, detached or dropped, nor the TRUNCATE of one made after track"}, nil
	}
	return nil, nil
}

// Commands take turns, because two that make the same table or function at once collide in the catalogue.
func (postgres) beginChange() string {
	return fmt.Sprintf("SET LOCAL lock_timeout = %d; SELECT pg_advisory_xact_lock(hashtext('corral_outbox'))", lockTime.Milliseconds())
}
