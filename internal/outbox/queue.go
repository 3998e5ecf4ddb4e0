package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"time"
)

// batchSize is the most names that the API takes in one call.
const batchSize = 1000

// queue is the rows of an outbox that one relay may take. A row's due_ms is 0 when it is
// new, a time when it is to be tried again, and NULL once it is set aside. New rows go
// first, so those that keep failing starve nothing. There is no cursor: ids commit out of order.
type queue struct {
	*Database
	// mine is "", or the condition that limits the relay to some namespaces.
	mine string
}

func newQueue(d *Database, namespaces []string) queue {
	if len(namespaces) == 0 {
		return queue{d, ""}
	}
	return queue{d, " AND " + namespaceSQL + " IN (" + joined(namespaces, ", ", d.text) + ")"}
}

func (q queue) where(condition string) string {
	return " FROM " + q.byDue() + " WHERE " + condition + q.mine
}

func (q queue) due(limit int) string {
	return fmt.Sprintf("%s ORDER BY due_ms, created_at LIMIT %d", q.where("due_ms <= "+q.now()), limit)
}

// hasDue is the idle relay's one query. It takes no lock.
func (q queue) hasDue(ctx context.Context) (bool, error) {
	found, err := collect(ctx, q.db, "SELECT 1"+q.due(1), itself[int])
	return len(found) > 0, err
}

// transact runs work in a transaction that the database ends if this process goes silent.
// It is READ COMMITTED, because MySQL's default locks the gap into which applications insert.
func (q queue) transact(ctx context.Context, work func(tx querier) error) error {
	tx, err := q.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // It has no effect after the commit.
	if first := q.begin(); first != "" {
		if _, err := tx.ExecContext(ctx, first); err != nil {
			return err
		}
	}
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// take locks a batch of the rows that are due and that no other relay has.
func (q queue) take(ctx context.Context, tx querier) ([]row, error) {
	return collect(ctx, tx, "SELECT "+q.rowColumns()+q.due(batchSize)+" FOR UPDATE SKIP LOCKED", (*row).fields)
}

// statement is a change to the rows with some ids.
type statement func(ids string) string

func (s statement) run(ctx context.Context, tx querier, rows []row) error {
	if len(rows) == 0 {
		return nil
	}
	_, err := tx.ExecContext(ctx, s(joined(rows, ",", func(r row) string { return strconv.FormatInt(r.id, 10) })))
	return err
}

func (q queue) delete() statement { return q.remove }

func (q queue) set(assignments string) statement {
	return func(ids string) string { return q.update(ids, assignments) }
}

// postpone is the statement that hides rows for a time.
func (q queue) postpone(delay time.Duration) statement {
	return q.set(fmt.Sprintf("due_ms = %s + %d", q.now(), delay.Milliseconds()))
}

// retry is the statement for rows that failed. They wait for a quarter of their age, from
// shortest to 50 times that, so that a long outage does not keep the database busy.
func (q queue) retry(shortest time.Duration) statement {
	return q.set(fmt.Sprintf("due_ms = %s + least(greatest(coalesce(floor((%[1]s - %s) / 4), 0), %d), 50 * %[3]d)",
		q.now(), q.millis("created_at"), shortest.Milliseconds()))
}

func (q queue) setAside(problem string) statement {
	return q.set("due_ms = NULL, problem = " + q.text(problem))
}

// maxCounted bounds the work of counting the rows that are set aside.
const maxCounted = 10_000

// backlog returns the age of the oldest row that waits, and how many are set aside.
func (q queue) backlog(ctx context.Context) (oldest time.Duration, setAside int64, err error) {
	age := "coalesce(" + q.now() + " - " + q.millis("created_at") + ", 0)"
	//nolint:gosec // Namespaces are the only outside text, and are quoted.
	query := fmt.Sprintf("SELECT greatest(coalesce((SELECT %s%s ORDER BY created_at LIMIT 1), 0), coalesce((SELECT max(%[1]s)%[3]s), 0), 0),"+
		" (SELECT count(*) FROM (SELECT 1%s LIMIT %d) counted)",
		age, q.where("due_ms = 0 AND created_at IS NOT NULL"), q.where("due_ms > 0 AND created_at IS NOT NULL"), q.where("due_ms IS NULL"), maxCounted)
	var ms int64
	err = q.db.QueryRowContext(ctx, query).Scan(&ms, &setAside)
	return time.Duration(min(ms, 1<<42)) * time.Millisecond, setAside, err
}
