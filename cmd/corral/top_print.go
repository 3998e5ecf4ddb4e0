package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize/english"

	"github.com/corral-cache/corral/cmd/corral/internal/terminal"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// shownCauses is how many of a key's causes the table names. --json has them all.
const shownCauses = 4

func (c *topCommand) print(r ranking) error {
	if c.JSON {
		return printJSON(r.forJSON())
	}
	if c.Every > 0 && terminal.Redraws(os.Stdout) {
		fmt.Print("\x1b[H\x1b[2J")
	}
	if len(r.findings) == 0 {
		fmt.Println(terminal.StyleOf(os.Stdout).Green("ok") + ": no check found anything wrong")
	}
	printFindings(r.findings)
	fmt.Printf("servers: %d%s, over the last %s, at %s\n", r.counted(), r.oldest(), span(r.windowMs), time.Now().Format(time.TimeOnly))
	if len(r.keys) == 0 {
		if c.AllNamespaces {
			fmt.Println("No key has been counted in that time, in the namespaces that you may see.")
		} else {
			fmt.Printf("No key of namespace %s has been counted in that time. See --namespace and --all-namespaces.\n", cmp.Or(c.Namespace, "default"))
		}
		return nil
	}
	_, err := fmt.Print(keyTable(r.keys, terminal.Width(os.Stdout)))
	return err
}

func (r ranking) counted() (servers int) {
	for _, server := range r.servers {
		if server.Counted {
			servers++
		}
	}
	return servers
}

// oldest tells the age of the figures, if some are not new.
func (r ranking) oldest() string {
	var age uint64
	for _, server := range r.servers {
		if server.Counted && server.State != "reporting" {
			age = max(age, server.AgeMs)
		}
	}
	if age == 0 {
		return ""
	}
	return " (some figures are " + span(age) + " old)"
}

// keyTable fits a screen of some width; 0 means any. If a key is too long to follow its figures, each gets a line of its own.
func keyTable(keys []*corralv1.HotKey, width int) string {
	var figures strings.Builder
	table := tabwriter.NewWriter(&figures, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "ORIGIN\tSAVED\tHITS\tMISSES\tREBUILDS\tAVOIDED\tREFUSED\tNAMESPACE\t")
	names := make([]string, len(keys))
	for i, k := range keys {
		fmt.Fprintf(table, "\n%s\t%s\t%d\t%d\t%d\t%d\t%d\t%s\t", originTime(k), savedTime(k),
			k.Hits, k.Misses, k.Rebuilds, k.RebuildsAvoided, k.Refused, terminal.Word(k.Namespace))
		names[i] = terminal.Word(k.Key)
	}
	// A last cell has the one before it padded.
	fmt.Fprint(table, "KEY")
	_ = table.Flush() // A strings.Builder does not fail.
	rows := strings.Split(strings.TrimSuffix(figures.String(), "KEY"), "\n")

	const indent = "  "
	apart := width > 0 && slices.ContainsFunc(names, func(name string) bool { return len(rows[0])+utf8.RuneCountInString(name) > width })
	if apart {
		names = terminal.Shorten(names, width)
	}
	var text strings.Builder
	if apart {
		text.WriteString(strings.TrimRight(indent+rows[0], " ") + "\n")
	} else {
		text.WriteString(rows[0] + "KEY\n")
	}
	for i, k := range keys {
		if apart {
			text.WriteString(names[i] + "\n" + strings.TrimRight(indent+rows[i+1], " ") + "\n")
		} else {
			text.WriteString(rows[i+1] + names[i] + "\n")
		}
		if story := storyOf(k); story != "" {
			text.WriteString(indent + story + "\n")
		}
	}
	return text.String()
}

// originTime marks an estimate with "~", and a time that leaves some rebuilds out with ">".
func originTime(k *corralv1.HotKey) string {
	switch {
	case k.Untimed > 0 && k.OriginMs == 0:
		return "?"
	case k.Untimed > 0:
		return ">" + span(k.OriginMs)
	case k.EstimatedMs > 0:
		return "~" + span(k.OriginMs)
	default:
		return span(k.OriginMs)
	}
}

func savedTime(k *corralv1.HotKey) string {
	if k.RebuildsAvoided > 0 && k.Timed == 0 && k.RebuildMs == 0 {
		return "?"
	}
	return span(k.SavedMs)
}

// storyOf says why a key was rebuilt, and how that went.
func storyOf(k *corralv1.HotKey) string {
	var shares, parts []string
	for _, why := range k.Why[:min(len(k.Why), shownCauses)] {
		share := fmt.Sprintf("%d%%", (200*why.Count/max(1, k.Rebuilds)+1)/2)
		if share == "0%" {
			share = "<1%"
		}
		shares = append(shares, share+" "+describeReason(why))
	}
	if more := len(k.Why) - shownCauses; more > 0 {
		shares = append(shares, english.Plural(more, "other cause", ""))
	}
	if len(shares) > 0 {
		parts = append(parts, strings.Join(shares, ", "))
	}
	if k.RunningMs > 0 {
		parts = append(parts, "running for "+span(k.RunningMs))
	}
	if k.Failures > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", k.Failures))
	}
	if k.RebuildMs > 0 {
		parts = append(parts, "the last took "+span(k.RebuildMs))
	}
	return strings.Join(parts, "; ")
}

func describeReason(why *corralv1.RebuildReason) string {
	text := cmp.Or(map[string]string{"early": "refreshed early"}[why.Reason], terminal.Line(why.Reason))
	var detail []string
	switch why.Scope {
	case "":
	case "tag":
		detail = append(detail, "tag "+terminal.Word(why.Tag))
	case "ledger":
		detail = append(detail, "the tag ledger was lost or trimmed")
	default:
		detail = append(detail, terminal.Line(why.Scope))
	}
	if why.By != "" {
		detail = append(detail, "by "+terminal.Word(why.By))
	}
	if len(detail) > 0 {
		text += " (" + strings.Join(detail, ", ") + ")"
	}
	return text
}
