package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/outbox/connect"
)

// databaseTime bounds a command whose database has stopped answering.
const databaseTime = time.Minute

type outboxCommand struct {
	Install installCommand `cmd:"" help:"Make the table corral_outbox, unless it exists."`
	Track   trackCommand   `cmd:"" help:"Make the triggers by which a table's writes invalidate keys and tags."`
	Untrack untrackCommand `cmd:"" help:"Drop a table's triggers."`
	Status  statusCommand  `cmd:"" help:"List the tracked tables, and the rows that wait or are set aside."`
}

type databaseFlags struct {
	Database  secretFlag `required:"" placeholder:"URL" help:"postgres://, mysql:// or mariadb://USER:PASSWORD@HOST/DATABASE."`
	PrintSQL  bool       `name:"print-sql" help:"Print the SQL, for a migration, and change nothing."`
	Delimiter string     `placeholder:"TEXT" help:"With --print-sql, end statements with this, between DELIMITER lines. The mysql client needs that for a trigger."`
}

// with opens the database for a command.
func (f *databaseFlags) with(ctx context.Context, command func(context.Context, *outbox.Database) error) error {
	if f.Delimiter != "" && !f.PrintSQL {
		return usagef("--delimiter needs --print-sql")
	}
	d, err := connect.Open(string(f.Database))
	if err != nil {
		return usagef("--database: %w", err)
	}
	defer d.Close()
	ctx, cancel := context.WithTimeout(ctx, databaseTime)
	defer cancel()
	if err := command(ctx, d); err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}

// apply makes a change and says so, or prints its SQL.
func (f *databaseFlags) apply(ctx context.Context, d *outbox.Database, change outbox.Change, done string) error {
	for _, caution := range change.Cautions {
		notef("%s", caution)
	}
	switch {
	case len(change.Statements) == 0:
	case f.PrintSQL && f.Delimiter != "":
		fmt.Printf("DELIMITER %s\n%s\n%[1]s\nDELIMITER ;\n", f.Delimiter, strings.Join(change.Statements, "\n"+f.Delimiter+"\n"))
	case f.PrintSQL:
		fmt.Println(strings.Join(change.Statements, ";\n\n") + ";")
	default:
		if err := d.Run(ctx, change.Statements); err != nil {
			return err
		}
		fmt.Println(done)
	}
	return nil
}

func requireOutbox(ctx context.Context, d *outbox.Database) error {
	installed, err := d.Installed(ctx)
	if err == nil && !installed {
		return errors.New("there is no table corral_outbox that this user can see; run corral outbox install")
	}
	return err
}

type installCommand struct{ databaseFlags }

func (c *installCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(ctx context.Context, d *outbox.Database) error {
		return c.apply(ctx, d, outbox.Change{Statements: d.Install()}, "The outbox is installed.")
	})
}

type trackCommand struct {
	Table     exact         `required:"" help:"The table, as the database spells it; SCHEMA.TABLE for one elsewhere."`
	Key       []exact       `sep:"none" placeholder:"TEMPLATE" help:"A key to invalidate for each row, such as 'order:{id}'. Repeat it for more."`
	Tag       []exact       `sep:"none" placeholder:"TEMPLATE" help:"A tag to invalidate for each row. Repeat it for more."`
	Namespace string        `short:"n" default:"default" help:"The namespace of the keys and tags."`
	Soft      bool          `help:"Leave the values to be served as stale while they are rebuilt."`
	Settle    time.Duration `placeholder:"TIME" help:"Replica lag to allow for: what is rebuilt within this time is fresh only until it ends."`

	LaravelPrefix     exact   `group:"Frameworks" placeholder:"PREFIX" help:"The prefix of Laravel's store, which starts each key."`
	LaravelPrefixTags bool    `group:"Frameworks" help:"The store has prefix_tags set."`
	LaravelTag        []exact `group:"Frameworks" sep:"none" placeholder:"TAG" help:"The keys are stored under Cache::tags() with this tag. Repeat it for more, in the same order."`
	SymfonyNamespace  string  `group:"Frameworks" placeholder:"NAME" help:"The namespace of Symfony's pool, which ends each key."`

	databaseFlags
}

func texts(names []exact) (all []string) {
	for _, name := range names {
		all = append(all, string(name))
	}
	return all
}

func (c *trackCommand) Run(ctx context.Context) error {
	tracking := outbox.Tracking{
		Table: string(c.Table), Namespace: c.Namespace, Keys: texts(c.Key), Tags: texts(c.Tag),
		Soft: c.Soft, SettleMs: (c.Settle + time.Millisecond - 1).Milliseconds(),
	}
	if err := tracking.Check(); err != nil {
		return usagef("%w", err)
	}
	outbox.Laravel{Prefix: string(c.LaravelPrefix), PrefixTags: c.LaravelPrefixTags, Tags: texts(c.LaravelTag)}.Apply(&tracking)
	outbox.Symfony(c.SymfonyNamespace).Apply(&tracking)
	return c.with(ctx, func(ctx context.Context, d *outbox.Database) error {
		change, err := d.Track(ctx, tracking)
		if err == nil && !c.PrintSQL {
			err = requireOutbox(ctx, d)
		}
		if err != nil {
			return err
		}
		return c.apply(ctx, d, change, "Tracked "+describeTracking(tracking))
	})
}

type untrackCommand struct {
	Table     exact  `required:"" help:"The table, as the database spells it; SCHEMA.TABLE for one elsewhere."`
	Namespace string `short:"n" help:"Drop only this namespace's triggers. Without it, those of all namespaces go."`

	databaseFlags
}

func (c *untrackCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(ctx context.Context, d *outbox.Database) error {
		change, err := d.Untrack(ctx, string(c.Table), c.Namespace)
		if err != nil {
			return err
		}
		return c.apply(ctx, d, change, "The triggers are dropped.")
	})
}
