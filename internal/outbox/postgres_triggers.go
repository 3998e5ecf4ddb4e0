package outbox

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// maxTruncated is the most rows that a TRUNCATE invalidates by name. Past it, the whole namespace goes.
const maxTruncated = 100_000

// pgFunction is the body of a tracking's function. It serves statements, rows and TRUNCATE.
//
// Its INSERT is planned at each call, since a kept plan fails once a column's type changes.
// Its ids do not come from the sequence, because that would change lastval(), which is the
// application's lastInsertId(). They are 2^62, the transaction's id, and a count within the transaction.
// A setting keeps that count. If RESET ALL has cleared it, the transaction's statistics are at least as high.
// A TRUNCATE is also of rows that an older snapshot or row security would hide, so then the namespace goes.
const pgFunction = `
DECLARE
  tracking constant text := '@mark';
  present constant text[] := ARRAY(SELECT a.attname || ':' || ` + pgClass + `
    FROM ` + pgColumns + `TG_RELID);
  used constant bigint := coalesce(nullif(current_setting('corral.rows', true), '')::bigint, pg_stat_get_xact_tuples_inserted(@outbox));
  last_id constant bigint := (1::bigint << 62) + ((txid_current() & 17179869183) << 28) + used;
  names text[];
  source text;
  unlisted boolean;
  added bigint;
BEGIN
@targets
  IF TG_OP = 'TRUNCATE' THEN
    source := 'SELECT * FROM ' || TG_RELID::regclass;
    unlisted := current_setting('transaction_isolation') <> 'read committed' OR row_security_active(TG_RELID) OR NOT has_table_privilege(TG_RELID, 'SELECT');
    IF NOT unlisted THEN
      EXECUTE 'SELECT EXISTS (' || source || ' OFFSET @maxTruncated)' INTO unlisted;
    END IF;
    IF unlisted THEN
      source := 'SELECT';
      names := ARRAY['(''all'', ''all'', NULL::bytea, NULL)'];
    END IF;
  ELSIF TG_LEVEL = 'ROW' THEN
    source := CASE TG_OP WHEN 'INSERT' THEN 'SELECT ($2).*' WHEN 'DELETE' THEN 'SELECT ($1).*' ELSE 'SELECT ($1).* UNION ALL SELECT ($2).*' END;
  ELSE
    source := CASE TG_OP WHEN 'INSERT' THEN 'TABLE corral_new' WHEN 'DELETE' THEN 'TABLE corral_old' ELSE 'TABLE corral_old UNION ALL TABLE corral_new' END;
  END IF;
  EXECUTE @insert || source || ') r, LATERAL (VALUES ' || array_to_string(names, ', ') || ') v (kind, name, bytes, problem) WHERE v.name <> '''' OR v.bytes <> '''') n'
    USING OLD, NEW, last_id;
  GET DIAGNOSTICS added = ROW_COUNT;
  PERFORM set_config('corral.rows', (used + added)::text, true);
  RETURN NULL;
END
`

const pgInsert = `INSERT INTO %s.corral_outbox (id, namespace, kind, name, name_bytes, soft, settle_ms, due_ms, problem)
    SELECT $3 + row_number() OVER (), %s, kind, name, bytes, %t, CASE kind WHEN 'all' THEN 0 ELSE %d END, CASE WHEN problem IS NULL THEN 0 END, problem
    FROM (SELECT DISTINCT v.* FROM (`

// pgDropUnused drops the functions that no trigger calls any more.
const pgDropUnused = `DO $$
DECLARE unused regprocedure;
BEGIN
  FOR unused IN SELECT f.oid FROM pg_proc f WHERE starts_with(proname, 'corral_track_') AND pg_has_role(proowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = f.oid) LOOP
    EXECUTE 'DROP FUNCTION ' || unused;
  END LOOP;
END $$`

// pgSettings make a value's text the same in every session. Compiling a large statement's INSERT would cost more than it saves.
const pgSettings = "SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET TimeZone = UTC SET IntervalStyle = postgres SET extra_float_digits = 1 SET jit = off"

// value is a part of a name for the row r, and whether it is bytes rather than text.
func (p postgres) value(t table, piece part) (sql string, binary bool) {
	if piece.column == "" {
		return p.text(piece.text), false
	}
	c, _ := t.column(piece.column) // Track has checked it.
	// A cast to text drops the padding of char(n). Under the collation C, only equal bytes are equal.
	raw := "r." + p.quote(c.name)
	if c.class == "inet" {
		// A cast would add /32 to an address.
		raw = "abbrev(" + raw + ")"
	}
	text := "(" + raw + `::text COLLATE "C")`
	switch piece.format {
	case "lower":
		return "(lower(" + raw + `::text) COLLATE "C")`, false
	case "hex":
		return "encode(" + raw + ", 'hex')", false
	case "uuid":
		return strings.Join(dashed("encode("+raw+", 'hex')"), " || "), false
	case "int":
		return "CASE " + text + " WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE " + text + " END", false
	case "bool":
		return "(" + text + " NOT IN ('false', '0'))::text", false
	case "date":
		return "left(" + text + ", 10)", false
	}
	if c.class == classBytes {
		return raw + "::bytea", true
	}
	return text, false
}

// names is the statement that adds a template's row to the function's list of VALUES.
func (p postgres) names(t table, target target) string {
	var needs, texts, bytes []string
	anyBinary := false
	for _, piece := range target.parts {
		sql, binary := p.value(t, piece)
		if texts, anyBinary = append(texts, sql), anyBinary || binary; !binary {
			sql = p.bytes(sql)
		}
		bytes = append(bytes, sql)
		if c, err := t.column(piece.column); err == nil {
			needs = append(needs, p.text(c.name+":"+c.class))
		}
	}
	row := fmt.Sprintf("('%s', %s, NULL::bytea, NULL)", target.kind, strings.Join(texts, " || "))
	if anyBinary {
		row = fmt.Sprintf("('%s', NULL, %s, NULL)", target.kind, strings.Join(bytes, " || "))
	}
	lost := fmt.Sprintf("('%s', %s, NULL::bytea, %s)", target.kind, p.text(target.template), p.text(lostColumn(t)))
	return fmt.Sprintf("  names := names || CASE WHEN present @> ARRAY[%s]::text[]\n    THEN %s\n    ELSE %s END;", strings.Join(needs, ", "), dollars(row), dollars(lost))
}

// dollars quotes SQL within SQL, with a tag that it does not hold.
func dollars(sql string) string {
	tag := "$q$"
	for strings.Contains(sql+tag[:len(tag)-1], tag) {
		tag = "$q" + tag[1:]
	}
	return tag + sql + tag
}

// The function runs as its owner, so the table's writers need no right to the outbox.
func (p postgres) track(ctx context.Context, db querier, t table, tracking Tracking, old []trigger) ([]string, error) {
	if t.kind != "r" && t.kind != "p" {
		return nil, fmt.Errorf("%s is not a table; track the tables that it reads", t)
	}
	schema, err := p.outboxSchema(ctx, db)
	if err != nil {
		return nil, err
	}
	family, err := p.family(ctx, db, t)
	if err != nil {
		return nil, err
	}
	targets, _ := tracking.targets() // Track has checked them.
	body := strings.NewReplacer(
		"@mark", tracking.mark(), "@outbox", p.regclass(table{schema: schema, name: "corral_outbox"}), "@maxTruncated", fmt.Sprint(maxTruncated),
		"@targets", joined(targets, "\n", func(target target) string { return p.names(t, target) }),
		"@insert", dollars(fmt.Sprintf(pgInsert, p.quote(schema), p.text(tracking.Namespace), tracking.Soft, tracking.SettleMs)),
	).Replace(pgFunction)
	// A function is named for its text, so that replacing one never changes what a renamed table does.
	function := p.quote(schema) + ".corral_track_" + digest(t.schema, t.name, body)
	statements := []string{
		// This fails unless the triggers will be able to write.
		"INSERT INTO " + p.quote(schema) + ".corral_outbox (id, name_bytes) SELECT 0, NULL WHERE false",
		fmt.Sprintf("CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n%s AS %s", function, pgSettings, dollars(body)),
		"REVOKE ALL ON FUNCTION " + function + "() FROM PUBLIC",
	}
	if t.kind == "p" {
		// Whoever makes a partition makes its trigger.
		statements = append(statements, "GRANT EXECUTE ON FUNCTION "+function+"() TO "+p.quote(family[0].owner))
	}
	// The table's name is in its triggers', or a tracked table could not become a tracked one's partition.
	prefix := "corral_" + digest(t.name, tracking.Namespace) + "_"
	for i := range family {
		made, names := p.attach(family, i, function, prefix)
		statements = append(statements, made...)
		old = slices.DeleteFunc(slices.Clone(old), func(tr trigger) bool { return slices.Contains(names, tr.name) })
	}
	drops, err := p.untrack(ctx, db, t, old)
	return append(statements, drops...), err
}

// attach makes the triggers of one of the family. A trigger for each statement is much cheaper
// for a large write, but misses writes that come through a parent table or from logical
// replication. So a trigger for each row takes over whenever those are possible.
func (p postgres) attach(family []relative, i int, function, prefix string) (statements, names []string) {
	r, call := family[i], function+"()"
	if i > 0 {
		call = function + "('inherited')"
	}
	create := func(event, when, each string, always bool) {
		name := prefix + event
		names = append(names, name)
		statements = append(statements, fmt.Sprintf("CREATE OR REPLACE TRIGGER %s %s ON %s %s EXECUTE FUNCTION %s", name, when, p.qualified(r.table), each, call))
		if always {
			statements = append(statements, fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", p.qualified(r.table), name))
		}
	}
	const writes = "AFTER INSERT OR UPDATE OR DELETE"
	switch {
	case len(family) == 1 && r.kind == "r" && !r.inherits:
		create("insert", "AFTER INSERT", "REFERENCING NEW TABLE AS corral_new FOR EACH STATEMENT", false)
		create("update", "AFTER UPDATE", "REFERENCING OLD TABLE AS corral_old NEW TABLE AS corral_new FOR EACH STATEMENT", false)
		create("delete", "AFTER DELETE", "REFERENCING OLD TABLE AS corral_old FOR EACH STATEMENT", false)
		create("row", writes, "FOR EACH ROW WHEN (pg_partition_root("+p.regclass(r.table)+") IS NOT NULL OR current_setting('session_replication_role') = 'replica')", true)
	case i == 0 || !r.partition:
		// PostgreSQL copies a row trigger to partitions by itself, but not to child tables.
		create("row", writes, "FOR EACH ROW", true)
	}
	create("truncate", "BEFORE TRUNCATE", "FOR EACH STATEMENT", true)
	return statements, names
}

func (p postgres) untrack(ctx context.Context, db querier, t table, old []trigger) (statements []string, err error) {
	family, err := p.family(ctx, db, t)
	for _, r := range family {
		for _, tr := range old {
			statements = append(statements, fmt.Sprintf("DROP TRIGGER IF EXISTS %s ON %s", p.quote(tr.name), p.qualified(r.table)))
		}
	}
	return append(statements, pgDropUnused), err
}

// These are the counts that attach makes for a table that stands alone, and for any other.
func (postgres) complete(triggers int) bool { return triggers == 5 || triggers == 2 }
