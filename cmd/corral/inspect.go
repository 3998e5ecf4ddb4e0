package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/cmd/corral/internal/terminal"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

type inspectCommand struct {
	Key exact `arg:"" help:"The key, as the application names it."`

	connectFlags
}

func (*inspectCommand) Help() string {
	return "Never shows the value, and changes nothing. Exits with 3 if nothing is known of the key."
}

func (c *inspectCommand) Run(ctx context.Context) error {
	if c.Key == "" {
		return usagef("the key is empty")
	}
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.close()
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	key := corral.StoredKey(string(c.Key))
	record, err := corralv1.NewAdminServiceClient(conn).Inspect(ctx, &corralv1.InspectRequest{Namespace: c.Namespace, Key: key})
	if err != nil {
		return explain(conn.address, err)
	}

	var unknown error
	if !record.Known {
		unknown = exitError{fmt.Errorf("miss: nothing is known of %s in namespace %s; it was never stored, or has expired, or was invalidated or evicted", terminal.Word(key), c.Namespace), statusMiss}
	}
	if c.JSON {
		return errors.Join(printMessage(record), unknown)
	}
	if unknown != nil {
		return unknown
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(label, format string, args ...any) {
		fmt.Fprintf(table, "%s\t%s\n", label, fmt.Sprintf(format, args...))
	}
	row("key", "%s", terminal.Word(key))
	row("namespace", "%s", c.Namespace)
	describeValue(row, record)
	describeRebuild(row, record)
	return table.Flush()
}

// printMessage prints protobuf's JSON, with the field names of the .proto file.
func printMessage(message proto.Message) error {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		return err
	}
	return printJSON(json.RawMessage(encoded))
}

// span prints a time in milliseconds, as precisely as people care about.
func span(ms uint64) string {
	const day = 24 * 3_600_000
	switch d := time.Duration(ms) * time.Millisecond; {
	case ms >= 2*day:
		return fmt.Sprintf("%.1f days", float64(ms)/day)
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	default:
		return fmt.Sprintf("%dms", ms)
	}
}

type rowPrinter func(label, format string, args ...any)

func describeValue(row rowPrinter, record *corralv1.InspectResponse) {
	value := record.Value
	switch value.GetFreshness() {
	case corralv1.Freshness_FRESHNESS_FRESH:
		row("freshness", "fresh for %s, then stale for %s, then stale-if-error for %s", span(value.FreshForMs), span(value.StaleForMs), span(value.StaleIfErrorForMs))
	case corralv1.Freshness_FRESHNESS_STALE:
		row("freshness", "stale for %s, then stale-if-error for %s", span(value.StaleForMs), span(value.StaleIfErrorForMs))
	case corralv1.Freshness_FRESHNESS_STALE_IF_ERROR:
		row("freshness", "stale-if-error for %s", span(value.StaleIfErrorForMs))
	default:
		row("freshness", "nothing to serve")
	}
	if record.Ending != nil {
		row("ended by", "%s", describeEnding(record.Ending))
	}
	if value == nil {
		return
	}
	row("age", "%s", span(value.AgeMs))
	switch {
	case value.NotFound:
		row("size", "a cached not-found")
	case value.Counter:
		row("size", "%s, a counter", humanize.IBytes(uint64(value.Size)))
	default:
		row("size", "%s", humanize.IBytes(uint64(value.Size)))
	}
	row("version", "%d", value.Version)
	// The inherited tags are the last ones.
	describeTags(row, "tags", value.Tags[:max(0, len(value.Tags)-len(value.InheritedTags))])
	describeTags(row, "inherited tags", value.InheritedTags)
	if left := value.GetProvisionalMs(); left > 0 {
		row("provisional", "it counts as soft-invalidated in %s", span(left))
	} else if value.ProvisionalMs != nil {
		row("provisional", "its time is up, so it counts as soft-invalidated")
	}
	row("written by", "%s", terminal.Word(value.Writer))
	if value.RebuildMs != nil {
		row("rebuild time", "%s", span(*value.RebuildMs))
	} else {
		row("rebuild time", "none: it was written without a lease")
	}
}

func describeTags(row rowPrinter, label string, tags []string) {
	words := make([]string, len(tags))
	for i, tag := range tags {
		words[i] = terminal.Word(tag)
	}
	if len(words) > 0 {
		row(label, "%s", strings.Join(words, " "))
	}
}

func describeEnding(ending *corralv1.Ending) string {
	invalidation := "a hard invalidation"
	if ending.Soft {
		invalidation = "a soft invalidation"
	}
	var text string
	switch ending.Cause {
	case corralv1.Cause_CAUSE_EXPIRED:
		text = "its fresh time running out"
	case corralv1.Cause_CAUSE_KEY:
		text = invalidation + " of the key"
	case corralv1.Cause_CAUSE_NAMESPACE:
		text = invalidation + " of the namespace"
	case corralv1.Cause_CAUSE_TAG:
		text = invalidation + " of tag " + terminal.Word(ending.Tag)
	case corralv1.Cause_CAUSE_LEDGER:
		text = "the tag ledger, which was lost or trimmed"
	case corralv1.Cause_CAUSE_SETTLED:
		text = "the end of the settle time of tag " + terminal.Word(ending.Tag)
	default:
		text = ending.Cause.String()
	}
	if ending.By != "" {
		text += " from " + terminal.Word(ending.By)
	}
	if ending.AgoMs != nil {
		text += ", " + span(*ending.AgoMs) + " ago"
	}
	return text
}

func describeRebuild(row rowPrinter, record *corralv1.InspectResponse) {
	if lease := record.Lease; lease == nil {
		row("holder", "none")
	} else {
		text := fmt.Sprintf("%s, for %s; the lease has %s left", terminal.Word(lease.Holder), span(lease.AgeMs), span(lease.LiveForMs))
		if lease.Held {
			text += " and is held"
		}
		if lease.Pool != "" {
			text += "; in pool " + terminal.Word(lease.Pool)
		}
		if lease.Fenced {
			text += "; a later write has overtaken this rebuild"
		}
		row("holder", "%s", text)
	}
	if record.Waiters > 0 {
		row("waiters", "%d on this server", record.Waiters)
	}
	if failure := record.Failure; failure != nil {
		row("last failure", "%s", terminal.Line(failure.Message))
		row("back-off", "%d in a row, the last %s ago; the next rebuild may start in %s", failure.Failures, span(failure.AgoMs), span(failure.RetryAfterMs))
	}
	if record.PassForMs > 0 {
		row("pass", "callers load without a lease for %s", span(record.PassForMs))
	}
	if record.SettleForMs > 0 {
		row("settling", "for %s", span(record.SettleForMs))
	}
}
