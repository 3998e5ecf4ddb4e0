package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral-cache/corral/cmd/corral/internal/terminal"
	"github.com/corral-cache/corral/internal/outbox"
)

type statusCommand struct {
	JSON bool `help:"Print one JSON object."`

	databaseFlags
}

func (c *statusCommand) Run(ctx context.Context) error {
	return c.with(ctx, func(ctx context.Context, d *outbox.Database) error {
		if c.PrintSQL {
			return c.apply(ctx, d, outbox.Change{Statements: d.StatusQueries()}, "")
		}
		if err := requireOutbox(ctx, d); err != nil {
			return err
		}
		status, err := d.Status(ctx)
		if err != nil {
			return err
		}
		if c.JSON {
			return json.NewEncoder(os.Stdout).Encode(status)
		}
		printOutbox(status)
		return nil
	})
}

func printOutbox(status outbox.Status) {
	if len(status.Tracked) == 0 {
		fmt.Println("No table is tracked.")
	}
	for _, t := range status.Tracked {
		if fmt.Println("Tracked " + describeTracking(t.Tracking)); t.Problem != "" {
			fmt.Println("  Broken: " + terminal.Line(t.Problem) + ". Track it again.")
		}
	}
	if len(status.Waiting) == 0 {
		fmt.Println("No row waits.")
	}
	for _, w := range status.Waiting {
		fmt.Printf("Waiting in %s: %s, the oldest for %v\n", terminal.Word(w.Namespace), english.Plural(int(w.Rows), "row", ""), time.Duration(w.OldestMs)*time.Millisecond)
	}
	for _, s := range status.SetAside {
		fmt.Printf("Set aside: %s, from id %d: %s\n", english.Plural(int(s.Rows), "row", ""), s.FirstID, terminal.Line(s.Problem))
	}
}

func describeTracking(t outbox.Tracking) string {
	var parts []string
	for _, key := range t.Keys {
		parts = append(parts, "key "+terminal.Word(key))
	}
	for _, tag := range t.Tags {
		parts = append(parts, "tag "+terminal.Word(tag))
	}
	if t.Soft {
		parts = append(parts, "soft")
	}
	if t.SettleMs > 0 {
		parts = append(parts, fmt.Sprint("settle ", time.Duration(t.SettleMs)*time.Millisecond))
	}
	return terminal.Word(t.Table) + " in " + terminal.Word(t.Namespace) + ": " + strings.Join(parts, ", ")
}
