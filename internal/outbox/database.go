// Package outbox applies the invalidations that applications and triggers commit
// to the table corral_outbox, and makes that table and those triggers.
package outbox

import (
	"context"
	"database/sql"
	"strings"
	"time"
)

const (
	// AbandonTime is how long the database lets a silent relay keep its rows.
	AbandonTime = 10 * time.Second
	// lockTime is how long making or dropping a trigger waits for its table.
	lockTime = 3 * time.Second
	// maxConnections covers a relay's batch, its look at the backlog, and its sweeps.
	maxConnections = 3
)

// engine is the SQL that differs between PostgreSQL and MySQL.
type engine interface {
	triggerMaker
	install() []string
	// now is the database's time, in milliseconds since 1970.
	now() string
	// millis is the same for a column of time.
	millis(column string) string
	// begin returns what a relay's transaction runs first, or "".
	begin() string
	// bytes is a column's text as it was written, in UTF-8 if it has an encoding.
	bytes(column string) string
	// name is a row's name as bytes, or its digest if it is over maxName.
	name() string
	// byDue is the outbox in a FROM clause, to be read in the order in which rows are due.
	byDue() string
	// remove and update are statements that lock no row but those of the ids, which have commas between them.
	remove(ids string) string
	update(ids, assignments string) string
	// text is a literal.
	text(value string) string
}

// Database is a database that has, or will have, an outbox.
type Database struct {
	engine
	db *sql.DB
	// label is the host, port and database. It has no secret.
	label string
}

// Postgres takes over a pool of connections to PostgreSQL.
func Postgres(db *sql.DB, label string) *Database { return newDatabase(postgres{}, db, label) }

// MySQL takes over a pool of connections to MySQL or MariaDB, whose sessions end after AbandonTime of silence.
func MySQL(db *sql.DB, label string) *Database { return newDatabase(mysql{}, db, label) }

func newDatabase(engine engine, db *sql.DB, label string) *Database {
	d := &Database{engine, db, strings.ToValidUTF8(label, "?")}
	d.db.SetMaxOpenConns(maxConnections)
	d.db.SetMaxIdleConns(maxConnections)
	d.db.SetConnMaxIdleTime(AbandonTime / 2)
	// After a failover, a new connection finds the new primary.
	d.db.SetConnMaxLifetime(time.Minute)
	return d
}

// String is the database's host, port and name.
func (d *Database) String() string { return d.label }

// Close closes the connections.
func (d *Database) Close() { _ = d.db.Close() }

// Install returns the statements that make the outbox, unless it exists.
func (d *Database) Install() []string { return d.install() }

// querier is a pool, a connection or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// collect returns a query's rows. Fields lists where a row's columns go.
func collect[T any](ctx context.Context, from querier, query string, fields func(*T) []any) ([]T, error) {
	rows, err := from.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var one T
		if err := rows.Scan(fields(&one)...); err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func itself[T any](value *T) []any { return []any{value} }

func joined[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}

// Run executes statements in order. On PostgreSQL they take effect together. It fails
// rather than wait long for a table's lock, because the table's writers would queue behind it.
func (d *Database) Run(ctx context.Context, statements []string) error {
	tx, err := d.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It has no effect after the commit.
	for _, statement := range append([]string{d.beginChange()}, statements...) {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return tx.Commit()
}
