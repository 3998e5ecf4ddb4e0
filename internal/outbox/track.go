package outbox

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// maxTemplates keeps a trigger, and what it stores of its tracking, small.
const maxTemplates = 100

// Tracking is what the writes to one table invalidate in one namespace.
type Tracking struct {
	Table     string   `json:"table,omitempty"`
	Namespace string   `json:"namespace"`
	Keys      []string `json:"keys,omitempty"`
	Tags      []string `json:"tags,omitempty"`
	Soft      bool     `json:"soft,omitempty"`
	SettleMs  int64    `json:"settle_ms,omitempty"`
}

// mark is the tracking as its triggers carry it, so that they are its only record, and follow their table.
func (t Tracking) mark() string {
	t.Table = ""
	encoded, _ := json.Marshal(t) // Its types cannot fail.
	return "corral:" + hex.EncodeToString(encoded)
}

var markForm = regexp.MustCompile(`'corral:([0-9a-f]+)'`)

func readMark(source string) (t Tracking, ok bool) {
	match := markForm.FindStringSubmatch(source)
	if match == nil {
		return t, false
	}
	encoded, err := hex.DecodeString(match[1])
	return t, err == nil && json.Unmarshal(encoded, &t) == nil
}

// target is a parsed template.
type target struct {
	kind, template string
	parts          []part
}

func (t Tracking) targets() (targets []target, err error) {
	if count := len(t.Keys) + len(t.Tags); count == 0 || count > maxTemplates {
		return nil, fmt.Errorf("give from 1 to %d templates of keys and tags", maxTemplates)
	}
	for i, template := range slices.Concat(t.Keys, t.Tags) {
		kind := kindKey
		if i >= len(t.Keys) {
			kind = kindTag
		}
		parts, err := parseTemplate(template)
		if err != nil {
			return nil, fmt.Errorf("the %s %q: %w", kind, template, err)
		}
		targets = append(targets, target{kind, template, parts})
	}
	return targets, nil
}

// Check finds the faults that need no database.
func (t Tracking) Check() error {
	if err := CheckNamespace(t.Namespace); err != nil {
		return fmt.Errorf("the namespace %w", err)
	}
	if t.SettleMs < 0 || t.SettleMs > maxSettle.Milliseconds() {
		return fmt.Errorf("the settle time %v is not from 0s to %v", time.Duration(t.SettleMs)*time.Millisecond, maxSettle)
	}
	_, err := t.targets()
	return err
}

// lostColumn is the problem of the row that a trigger sets aside when it cannot make a name.
func lostColumn(t table) string {
	return "a column of this template is gone from " + t.name + ", or has another type; track the table again"
}

// table is a table that exists.
type table struct {
	schema, name string
	// local means that its schema is the connection's own, so SQL need not name it.
	local bool
	// kind is the engine's word for what it is.
	kind    string
	columns []column
}

func (t table) String() string {
	if t.local {
		return t.name
	}
	return t.schema + "." + t.name
}

// column has its type as the engine classes it.
type column struct{ name, class string }

// classBytes is the class of a binary column, in both engines.
const classBytes = "bytes"

// column finds the name as it is spelt, or else the only one that differs in case alone.
func (t table) column(name string) (column, error) {
	var similar []column
	for _, c := range t.columns {
		if c.name == name {
			return c, nil
		}
		if strings.EqualFold(c.name, name) {
			similar = append(similar, c)
		}
	}
	if len(similar) == 1 {
		return similar[0], nil
	}
	return column{}, fmt.Errorf("%s has no column %q; it has %s", t, name, joined(t.columns, ", ", func(c column) string { return c.name }))
}

// check says why a template does not fit the table.
func (t table) check(target target) error {
	for _, p := range target.parts {
		if p.column == "" {
			continue
		}
		c, err := t.column(p.column)
		if err != nil {
			return fmt.Errorf("the %s %q: %w", target.kind, target.template, err)
		}
		if needsBytes := p.format == "hex" || p.format == "uuid"; p.format != "" && needsBytes != (c.class == classBytes) {
			return fmt.Errorf("the %s %q: hex and uuid are for binary columns, and the other formats for other columns", target.kind, target.template)
		}
	}
	return nil
}

// trigger is one of Corral's triggers.
type trigger struct {
	table        table
	name, source string
	enabled      bool
}

// triggerMaker is the part of an engine that reads the catalogue and writes triggers.
type triggerMaker interface {
	// table finds a table, without its columns. An empty schema is the connection's own.
	table(ctx context.Context, db querier, schema, name string) ([]table, error)
	columns(ctx context.Context, db querier, t table) ([]column, error)
	// triggers returns all that may be Corral's, by table and name.
	triggers(ctx context.Context, db querier) ([]trigger, error)
	// track returns the statements that replace the old triggers, with no moment at which a write is missed.
	track(ctx context.Context, db querier, t table, tracking Tracking, old []trigger) ([]string, error)
	untrack(ctx context.Context, db querier, t table, old []trigger) ([]string, error)
	// complete reports whether a tracking with so many triggers has them all.
	complete(triggers int) bool
	// cautions returns the writes to a table that its triggers will not see.
	cautions(ctx context.Context, db querier, t table) ([]string, error)
	// beginChange is the SQL after which waiting for a table's lock fails in lockTime.
	beginChange() string
}

var errNoTable = errors.New("there is no table")

// findTable takes the name as it is spelt. Only if there is no such table does a dot end a schema's name.
func (d *Database) findTable(ctx context.Context, name string) (table, error) {
	found, err := d.table(ctx, d.db, "", name)
	for i := 1; i < len(name) && len(found) == 0 && err == nil; i++ {
		if name[i] == '.' {
			found, err = d.table(ctx, d.db, name[:i], name[i+1:])
		}
	}
	if err != nil {
		return table{}, err
	}
	if len(found) == 0 {
		return table{}, fmt.Errorf("%w %q that this user can see; give its name as the database spells it, with no quotes", errNoTable, name)
	}
	found[0].columns, err = d.columns(ctx, d.db, found[0])
	return found[0], err
}

// triggersOf returns a table's triggers for a namespace, or for all if that is "".
func (d *Database) triggersOf(ctx context.Context, t table, namespace string) ([]trigger, error) {
	all, err := d.triggers(ctx, d.db)
	return slices.DeleteFunc(all, func(tr trigger) bool {
		tracking, ok := readMark(tr.source)
		return !ok || tr.table.schema != t.schema || tr.table.name != t.name || namespace != "" && tracking.Namespace != namespace
	}), err
}

// Change is what would track or untrack a table. Making one changes nothing.
type Change struct {
	Statements []string
	// Cautions are for whoever asked.
	Cautions []string
}

// Track returns the change that makes a table's tracking in a namespace the given one.
func (d *Database) Track(ctx context.Context, tracking Tracking) (change Change, err error) {
	if err := tracking.Check(); err != nil {
		return change, err
	}
	t, err := d.findTable(ctx, tracking.Table)
	if err != nil {
		return change, err
	}
	if t.name == "corral_outbox" {
		return change, errors.New("the outbox cannot track itself")
	}
	targets, _ := tracking.targets() // Check has parsed them.
	for _, target := range targets {
		if err := t.check(target); err != nil {
			return change, err
		}
	}
	old, err := d.triggersOf(ctx, t, tracking.Namespace)
	if err != nil {
		return change, err
	}
	if change.Statements, err = d.track(ctx, d.db, t, tracking, old); err != nil {
		return change, err
	}
	if change.Cautions, err = d.cautions(ctx, d.db, t); err != nil || len(old) == 0 {
		return change, err
	}
	before, _ := readMark(old[0].source)
	for _, template := range slices.Concat(before.Keys, before.Tags) {
		if !slices.Contains(tracking.Keys, template) && !slices.Contains(tracking.Tags, template) {
			change.Cautions = append(change.Cautions, fmt.Sprintf("this drops the template %q: one track command names all of a table's templates in a namespace", template))
		}
	}
	return change, nil
}

// Untrack returns the change that ends a table's tracking in a namespace, or in all if that is "".
func (d *Database) Untrack(ctx context.Context, name, namespace string) (change Change, err error) {
	t, err := d.findTable(ctx, name)
	if errors.Is(err, errNoTable) {
		return Change{Cautions: []string{err.Error()}}, nil
	}
	if err != nil {
		return change, err
	}
	old, err := d.triggersOf(ctx, t, namespace)
	if err != nil || len(old) == 0 {
		return Change{Cautions: []string{t.String() + " is not tracked"}}, err
	}
	change.Statements, err = d.untrack(ctx, d.db, t, old)
	return change, err
}

// digest makes names of one length from those of any length and spelling.
func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:8])
}

// dashed returns the pieces that write 32 hex digits as a UUID.
func dashed(digits string) (pieces []string) {
	for _, span := range []string{"1, 8", "9, 4", "13, 4", "17, 4", "21"} {
		pieces = append(pieces, "'-'", "substr("+digits+", "+span+")")
	}
	return pieces[1:]
}
