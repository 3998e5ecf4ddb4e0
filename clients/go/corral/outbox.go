package corral

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
)

// sendTimeouts is how many times Options.Timeout a [Pending.Send] may take.
const sendTimeouts = 5

var (
	errNoTx        = errors.New("no transaction: use PostgresTx, MySQLTx or PgxTx")
	errSettleOfAll = errors.New("invalid Settle: it cannot go with All")
)

// Tx is the application's open transaction, in a database that has the table which
// `corral outbox install` makes. [PostgresTx], [MySQLTx] and [PgxTx] return one.
type Tx struct {
	dialect protocol.Dialect
	exec    func(ctx context.Context, statement string) error
}

// SQLTx is a *sql.Tx, or a type that wraps one. Commit is never called: asking for
// it keeps a *sql.DB from being passed by mistake.
type SQLTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Commit() error
}

// PostgresTx takes a transaction of database/sql on PostgreSQL.
func PostgresTx(tx SQLTx) Tx { return sqlTx(protocol.Postgres, tx) }

// MySQLTx takes a transaction of database/sql on MySQL or MariaDB.
func MySQLTx(tx SQLTx) Tx { return sqlTx(protocol.MySQL, tx) }

func sqlTx(dialect protocol.Dialect, tx SQLTx) Tx {
	return Tx{dialect, func(ctx context.Context, statement string) error {
		_, err := tx.ExecContext(ctx, statement)
		return err
	}}
}

// PgxTx takes a pgx.Tx. Commit is never called: asking for it keeps a pool or a
// connection from being passed by mistake.
func PgxTx[CommandTag any](tx interface {
	Exec(ctx context.Context, sql string, args ...any) (CommandTag, error)
	Commit(ctx context.Context) error
},
) Tx {
	return Tx{protocol.Postgres, func(ctx context.Context, statement string) error {
		_, err := tx.Exec(ctx, statement)
		return err
	}}
}

// Pending is an invalidation that was added to a transaction. The zero value has nothing to send.
type Pending struct {
	client *Client
	what   Invalidation
}

// InvalidateInTx adds an invalidation to the outbox table within tx, and sends
// nothing. If tx commits, a server with --outbox applies it, whatever becomes of
// this process. After an error, roll tx back.
//
// Call [Pending.Send] after the commit, so that no read has to wait for that server.
func (c *Client) InvalidateInTx(ctx context.Context, tx Tx, what Invalidation) (Pending, error) {
	const doing = "add to the outbox"
	what, err := what.stored()
	switch {
	case err != nil:
		return Pending{}, failed(doing, err)
	case what.All && what.Settle > 0:
		return Pending{}, failed(doing, errSettleOfAll)
	case tx.exec == nil:
		return Pending{}, failed(doing, errNoTx)
	}
	namespace := cmp.Or(c.opts.Namespace, "default")
	for _, statement := range tx.dialect.Inserts(namespace, what.Keys, what.Tags, what.All, what.Soft, protocol.Millis(what.Settle)) {
		if err := tx.exec(ctx, statement); err != nil {
			return Pending{}, fmt.Errorf("corral: %s: %w", doing, err)
		}
	}
	return Pending{client: c, what: what}, nil
}

// InvalidateInTx is a hard [Client.InvalidateInTx] of keys, for code that has only the cache.
func (c *Cache[T]) InvalidateInTx(ctx context.Context, tx Tx, keys ...string) (Pending, error) {
	return c.client.InvalidateInTx(ctx, tx, Invalidation{Keys: keys})
}

// Send is [Client.Invalidate], for after the commit. It goes ahead even if ctx
// has ended, and takes at most five times Options.Timeout.
//
// An error need not fail the request: it means that old values may be served until
// the outbox is relayed. After a rollback, Send only costs a needless rebuild.
func (p Pending) Send(ctx context.Context) error {
	if p.client == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendTimeouts*p.client.opts.Timeout)
	defer cancel()
	_, err := p.client.Invalidate(ctx, p.what)
	return err
}
