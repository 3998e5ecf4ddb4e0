package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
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
	untagged := len(tags) > 0 && c.hasNoLedger(ctx, client, tags[0])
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
	return c.report(len(keys), existed, len(tags), untagged)
}

// hasNoLedger reports whether the namespace is known to have no tag ledger, without which no tagged value is valid.
func (c *invalidateCommand) hasNoLedger(ctx context.Context, client *corral.Client, tag string) bool {
	// The answer only improves the message, so it must not hold the invalidation up.
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, time.Second))
	defer cancel()
	request := &corralv1.GetStaleRequest{Namespace: c.Namespace, Key: "corral:ping", HistoryOfTags: []string{corral.StoredKey(tag)}}
	answer, err := corralv1.NewCacheServiceClient(client.Conn()).GetStale(ctx, request)
	return err == nil && answer.History != nil && answer.History.Ledger == ""
}

// report says what was done. Only for keys does a server know whether anything was there.
func (c *invalidateCommand) report(keys, existed, tags int, untagged bool) error {
	verb, what, caveat := "invalidated", []string{}, ""
	if c.Soft {
		verb = "soft-invalidated"
	}
	if c.All {
		what, caveat = append(what, "whatever was cached"), "Corral does not count what that was."
	}
	if keys > 0 {
		what = append(what, fmt.Sprintf("%s (%d had a value)", english.Plural(keys, "key", ""), existed))
	}
	if tags > 0 {
		what = append(what, "any values with "+english.PluralWord(tags, "that tag", fmt.Sprintf("those %d tags", tags)))
		caveat = "Corral does not know whether there were any: a misspelt tag gets this answer too. corral inspect KEY shows a key's tags, and what ended its value."
	}
	if untagged {
		caveat = "There were none: that namespace had no tagged value at all. See --namespace and --addr."
	}
	_, err := fmt.Println(strings.TrimSpace(fmt.Sprintf("%s %s in namespace %s\n%s", verb, english.WordSeries(what, "and"), cmp.Or(c.Namespace, "default"), caveat)))
	return err
}
