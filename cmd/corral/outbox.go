package main

import (
	"context"
	"fmt"

	"github.com/corral-cache/corral/internal/outbox"
	"github.com/corral-cache/corral/internal/outbox/connect"
)

type outboxCommand struct {
	Install installCommand `cmd:"" help:"Make the table corral_outbox, unless it exists."`
}

type installCommand struct {
	Database string `required:"" placeholder:"URL"`
	PrintSQL bool   `name:"print-sql" env:"-" help:"Print the SQL, for a migration, and change nothing."`
}

func (c *installCommand) Run(ctx context.Context) error {
	var d *outbox.Database
	d, err := connect.Open(c.Database)
	if err != nil {
		return usagef("--database: %w", err)
	}
	defer d.Close()
	if c.PrintSQL {
		fmt.Println(d.Install()[0] + ";")
		return nil
	}
	return d.Run(ctx, d.Install())
}
