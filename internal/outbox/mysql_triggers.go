package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

func (mysql) quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// within names a table or trigger in the schema of t. SQL that names no database suits every copy of it.
func (m mysql) within(t table, name string) string {
	if t.local {
		return m.quote(name)
	}
	return m.quote(t.schema) + "." + m.quote(name)
}

// myTable picks a table in information_schema, whose own comparisons may ignore case and accents.
func (m mysql) myTable(prefix, schema, name string) string {
	if schema = m.text(schema); schema == "''" {
		schema = "DATABASE()"
	}
	return fmt.Sprintf("%sschema = %s AND table_name = %s AND (@@lower_case_table_names > 0 OR CAST(table_name AS BINARY) = CAST(%[3]s AS BINARY))", prefix, schema, m.text(name))
}

func (m mysql) table(ctx context.Context, db querier, schema, name string) ([]table, error) {
	return collect(ctx, db, "SELECT table_schema, table_name, table_schema = DATABASE(), coalesce(engine, '') FROM information_schema.tables WHERE "+
		m.myTable("table_", schema, name), tableFields)
}

func (m mysql) columns(ctx context.Context, db querier, t table) ([]column, error) {
	return collect(ctx, db, `SELECT column_name, CASE WHEN data_type REGEXP 'binary|blob|geom|line|point|polygon|vector' THEN '`+classBytes+`'
WHEN data_type = 'bit' OR column_type LIKE '%zerofill' THEN 'number' ELSE data_type END
FROM information_schema.columns WHERE `+m.myTable("table_", t.schema, t.name)+" ORDER BY ordinal_position", columnFields)
}

// Those in other databases count only if they write to this one's outbox.
func (mysql) triggers(ctx context.Context, db querier) ([]trigger, error) {
	return collect(ctx, db, `SELECT event_object_schema, event_object_table, event_object_schema = DATABASE(), '', trigger_name, action_statement, true
FROM information_schema.triggers WHERE LEFT(trigger_name, 7) = 'corral_'
AND IF(event_object_schema = DATABASE(), LOCATE('INTO corral_outbox', action_statement), LOCATE(CONCAT('INTO `+"`', DATABASE(), '`"+`.corral_outbox'), action_statement))
ORDER BY 1, 2, 5`, triggerFields)
}

func (m mysql) cautions(ctx context.Context, db querier, t table) ([]string, error) {
	parents, err := collect(ctx, db, "SELECT DISTINCT referenced_table_name FROM information_schema.referential_constraints WHERE "+
		m.myTable("constraint_", t.schema, t.name)+" AND (update_rule IN ('CASCADE', 'SET NULL') OR delete_rule IN ('CASCADE', 'SET NULL'))", itself[string])
	var cautions []string
	for _, parent := range parents {
		cautions = append(cautions, fmt.Sprintf("triggers do not see the rows of %s that a cascade from %s changes; track %[2]s with a tag that their values have", t, parent))
	}
	if t.kind != "" && t.kind != "InnoDB" {
		cautions = append(cautions, fmt.Sprintf("%s is a %s table, so a rollback undoes its invalidations but not its writes", t, t.kind))
	}
	return cautions, err
}

func (mysql) beginChange() string {
	return fmt.Sprintf("SET lock_wait_timeout = %d", int(lockTime.Seconds()))
}

// value is a part of a name for the row NEW or OLD, as bytes.
func (m mysql) value(t table, row string, piece part) string {
	if piece.column == "" {
		return "CAST(" + m.text(piece.text) + " AS BINARY)"
	}
	c, _ := t.column(piece.column) // Track has checked it.
	raw := row + "." + m.quote(c.name)
	text := raw
	switch c.class {
	case "number":
		text = raw + " + 0"
	case "char":
		text = "RTRIM(" + raw + ")"
	case "timestamp":
		// Its text would be in the writer's time zone.
		text = "TIMESTAMP '1970-01-01 00:00:00' + INTERVAL UNIX_TIMESTAMP(" + raw + ") SECOND"
	}
	if c.class != classBytes {
		text = "CONVERT(" + text + " USING utf8mb4)"
	}
	switch piece.format {
	case "lower":
		text = "LOWER(" + text + ")"
	case "hex":
		text = "LOWER(HEX(" + raw + "))"
	case "uuid":
		text = "LOWER(CONCAT(" + strings.Join(dashed("HEX("+raw+")"), ", ") + "))"
	case "bool":
		text = "ELT(1 + (CAST(" + text + " AS BINARY) <> '0'), 'false', 'true')"
	case "date":
		text = "LEFT(" + text + ", 10)"
	}
	return "CAST(" + text + " AS BINARY)"
}

// lostColumnErrors are those of a column that was dropped or renamed, and of a value that its
// former type's conversion refuses. A lock's timeout or a deadlock must still reach the writer.
const lostColumnErrors = "1054, 1292, 1300, 1366, 3854"

// body is a trigger that reads the rows NEW, OLD or both. Each INSERT is of one row of
// VALUES, since any other form locks MariaDB's counter until the application's statement ends.
func (m mysql) body(t table, tracking Tracking, outbox string, rows []string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "BEGIN\n  DECLARE tracking LONGBLOB DEFAULT '%s';\n  DECLARE name_0, name_1 LONGBLOB;\n", tracking.mark())
	targets, _ := tracking.targets() // Track has checked them.
	for _, target := range targets {
		insert := fmt.Sprintf("INSERT INTO %s (namespace, kind, name, %%s) VALUES (%s, '%s', ", strings.ReplaceAll(outbox, "%", "%%"), m.text(tracking.Namespace), target.kind)
		fmt.Fprintf(&b, "  BEGIN\n    DECLARE EXIT HANDLER FOR "+lostColumnErrors+" "+insert+"%s, NULL, %s);\n", "due_ms, problem", m.text(target.template), m.text(lostColumn(t)))
		for i, row := range rows {
			fmt.Fprintf(&b, "    SET name_%d = CONCAT(%s);\n", i, joined(target.parts, ", ", func(p part) string { return m.value(t, row, p) }))
			condition := []string{"LENGTH(name_0) > 0", "LENGTH(name_1) > 0 AND NOT (name_1 <=> name_0)"}[i]
			fmt.Fprintf(&b, "    IF %s THEN "+insert+"name_%d, %t, %d); END IF;\n", condition, "soft, settle_ms", i, tracking.Soft, tracking.SettleMs)
		}
		b.WriteString("  END;\n")
	}
	return b.String() + "END"
}

// MySQL cannot replace a trigger, so the new ones get other names, and are made before the old ones go.
func (m mysql) track(ctx context.Context, db querier, t table, tracking Tracking, old []trigger) ([]string, error) {
	if t.kind == "" {
		return nil, fmt.Errorf("%s is not a table; track the tables that it reads", t)
	}
	outbox := "corral_outbox"
	if !t.local {
		own, err := collect(ctx, db, "SELECT DATABASE()", itself[string])
		if err != nil {
			return nil, err
		}
		outbox = m.quote(own[0]) + "." + outbox
	}
	all, err := m.triggers(ctx, db)
	if err != nil {
		return nil, err
	}
	// This fails unless the triggers will be able to write.
	statements := []string{"INSERT INTO " + outbox + " (due_ms) SELECT 0 FROM DUAL WHERE false"}
	for _, on := range [][]string{{"insert", "NEW"}, {"update", "OLD", "NEW"}, {"delete", "OLD"}} {
		body := m.body(t, tracking, outbox, on[1:])
		name := "corral_" + digest(t.name, body) + "_" + on[0]
		// A table that was renamed keeps its triggers, whose names are unique in the schema.
		for slices.ContainsFunc(all, func(tr trigger) bool {
			return tr.name == name && tr.table.schema == t.schema && tr.table.name != t.name
		}) {
			name = "corral_" + digest(name) + "_" + on[0]
		}
		statements = append(statements, fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s AFTER %s ON %s FOR EACH ROW %s",
			m.within(t, name), strings.ToUpper(on[0]), m.within(t, t.name), body))
		old = slices.DeleteFunc(slices.Clone(old), func(tr trigger) bool { return tr.name == name })
	}
	drops, err := m.untrack(ctx, db, t, old)
	return append(statements, drops...), err
}

func (m mysql) untrack(_ context.Context, _ querier, t table, old []trigger) (statements []string, _ error) {
	for _, tr := range old {
		statements = append(statements, "DROP TRIGGER IF EXISTS "+m.within(t, tr.name))
	}
	return statements, nil
}

func (mysql) complete(triggers int) bool { return triggers >= 3 }
