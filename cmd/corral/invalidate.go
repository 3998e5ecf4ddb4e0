package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral-cache/corral/clients/go/corral"
)

type invalidateCommand struct {
	Keys   []exact       `arg:"" optional:"" name:"key" help:"Keys, as the application names them."`
	Tag    []exact       `short:"t" sep:"none" placeholder:"TAG" help:"Invalidate every value with this tag. Repeat it for more."`
	All    bool          `help:"Invalidate the whole namespace. It scans the store."`
	Soft   bool          `help:"Leave the values to be served as stale while they are rebuilt."`
	Settle time.Duration `placeholder:"TIME" help:"Replica lag to allow for: what is rebuilt within this time is fresh only until it ends."`

	connectFlags
}

func (c *invalidateCommand) check() error {
	switch named := len(c.Keys)+len(c.Tag) > 0; {
	case !named && !c.All:
		return usagef("nothing to invalidate: give keys, --tag or --all")
	case named && c.All:
		// A stray CORRAL_ALL must not turn one key into a namespace.
		return usagef("--all takes no keys or tags")
	case c.All && c.Settle != 0:
		return usagef("--settle is for keys and tags, not --all")
	case slices.Contains(c.Keys, ""):
		return usagef("a key is empty")
	case slices.Contains(c.Tag, ""):
		return usagef("--tag: a tag is empty")
	}
	return within("--settle", c.Settle, 0, time.Hour)
}

func (c *invalidateCommand) Run(ctx context.Context) error {
	if err := c.check(); err != nil {
		return err
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	defer client.Close()

	keys, tags := distinct(c.Keys), distinct(c.Tag)
	existed, err := client.Invalidate(ctx, corral.Invalidation{Keys: keys, Tags: tags, All: c.All, Soft: c.Soft, Settle: c.Settle})
	switch {
	case errors.Is(err, corral.ErrUnavailable) || errors.Is(err, context.Canceled):
		return fmt.Errorf("%w; the invalidation is not confirmed, so repeat it", c.explain(err))
	case err != nil:
		return c.explain(err)
	case c.JSON:
		return printJSON(map[string]any{
			"namespace": c.Namespace, "keys": len(keys), "existed": existed, "tags": len(tags),
			"all": c.All, "soft": c.Soft, "settle_ms": c.Settle.Milliseconds(),
		})
	}

	verb, what := "invalidated", []string{}
	if c.Soft {
		verb = "soft-invalidated"
	}
	if c.All {
		what = append(what, "everything")
	}
	if len(keys) > 0 {
		what = append(what, fmt.Sprintf("%s (%d had a value)", english.Plural(len(keys), "key", ""), existed))
	}
	if len(tags) > 0 {
		what = append(what, english.Plural(len(tags), "tag", ""))
	}
	_, err = fmt.Printf("%s %s in namespace %s\n", verb, english.WordSeries(what, "and"), c.Namespace)
	return err
}
