package report

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// marked is a part of a page that Splice writes.
var marked = regexp.MustCompile(`(?s)<!-- bench:(\S+) -->.*?<!-- /bench -->`)

// Format writes a figure with three significant digits, or as a whole number.
func (u Unit) Format(figure float64) string {
	switch {
	case math.IsNaN(figure):
		return "–"
	case u == Ratio:
		return digits(figure) + "×"
	case u == Bytes && figure >= 1<<20:
		return humanize.IBytes(uint64(figure))
	case u == Bytes:
		return humanize.Comma(int64(math.Round(figure))) + " B"
	case u == PerSecond:
		return digits(figure) + "/s"
	case u != Seconds:
		return digits(figure)
	case figure < 0.9995e-6:
		return digits(figure*1e9) + " ns"
	case figure < 0.9995e-3:
		return digits(figure*1e6) + " µs"
	case figure < 0.9995:
		return digits(figure*1e3) + " ms"
	default:
		return digits(figure) + " s"
	}
}

func digits(figure float64) string {
	if math.Abs(figure) >= 100 {
		return humanize.Comma(int64(math.Round(figure)))
	}
	return strconv.FormatFloat(figure, 'g', 3, 64)
}

// Markdown is the whole report.
func (r *Report) Markdown() string {
	text := r.Machine + "\n"
	for _, t := range r.Tables {
		text += "\n## " + t.Title + "\n\n" + t.markdown()
	}
	return text + "\n## Targets\n\n" + r.targets()
}

// Splice replaces what stands between each <!-- bench:ID --> and <!-- /bench --> in
// a page. ID is "machine", "targets" or a table's id.
func (r *Report) Splice(page string) (string, error) {
	parts := map[string]string{"machine": r.Machine + "\n", "targets": r.targets()}
	for _, t := range r.Tables {
		parts[t.ID] = t.markdown()
	}
	var missing []string
	page = marked.ReplaceAllStringFunc(page, func(old string) string {
		id := marked.FindStringSubmatch(old)[1]
		if parts[id] == "" {
			missing = append(missing, id)
		}
		return "<!-- bench:" + id + " -->\n" + parts[id] + "<!-- /bench -->"
	})
	if missing != nil {
		return "", fmt.Errorf("the page needs a run of every part: this one has no %s", strings.Join(missing, ", "))
	}
	return page, nil
}

func (t *Table) markdown() string {
	var text strings.Builder
	text.WriteString("| |")
	for _, column := range t.Columns {
		text.WriteString(" " + column.Name + " |")
	}
	text.WriteString("\n|---|" + strings.Repeat("--:|", len(t.Columns)) + "\n")
	for _, row := range t.Rows {
		text.WriteString("| " + row.Name + " |")
		for _, column := range t.Columns {
			text.WriteString(" " + column.Unit.Format(t.Get(row.Name, column)) + " |")
		}
		text.WriteString("\n")
	}
	return text.String()
}

func (r *Report) targets() string {
	var text strings.Builder
	text.WriteString("| Target | Limit | Measured | | |\n|---|--:|--:|---|---|\n")
	for _, t := range r.Targets {
		sign, verdict := "≤", "**missed**"
		if t.AtLeast {
			sign = "≥"
		}
		if t.Met {
			verdict = "met"
		} else if t.Unit.Format(t.Value) == t.Unit.Format(t.Limit) {
			verdict += ", by less than the rounding"
		}
		fmt.Fprintf(&text, "| %s | %s %s | %s | %s | %s |\n", t.Name, sign, t.Unit.Format(t.Limit), t.Unit.Format(t.Value), verdict, t.Detail)
	}
	return text.String()
}
