package report

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	margin      = 16
	namesWidth  = 150
	panelWidth  = 236
	longestBar  = 160
	rowHeight   = 21
	panelHeader = 50
	perLine     = 3
)

// Panel is one bar chart: a column of a table.
type Panel struct {
	Table           string
	Column          Column
	Title, Subtitle string
}

// Chart draws the named rows of each panel as SVG, those that start with
// highlight in colour. It leaves out panels whose table was not measured.
func (r *Report) Chart(rows []string, highlight string, panels []Panel) string {
	var body strings.Builder
	text := func(x, y float64, class, content string) {
		fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%.0f\" class=%q>%s</text>\n", x, y, class, html.EscapeString(content))
	}
	lineHeight, drawn := panelHeader+rowHeight*len(rows)+margin, 0
	for _, panel := range panels {
		t := r.find(panel.Table)
		if t == nil {
			continue
		}
		x, y := float64(margin+namesWidth+drawn%perLine*panelWidth), float64(margin+drawn/perLine*lineHeight)
		text(x, y+16, "title", panel.Title)
		text(x, y+35, "note", panel.Subtitle)
		largest := math.SmallestNonzeroFloat64
		for _, row := range rows {
			if figure := t.Get(row, panel.Column); figure > largest {
				largest = figure
			}
		}
		for i, row := range rows {
			class, top, figure, width := "peer", y+float64(panelHeader+i*rowHeight), t.Get(row, panel.Column), 0.0
			if strings.HasPrefix(row, highlight) {
				class = "ours"
			}
			if drawn%perLine == 0 {
				text(margin, top+12, class, row)
			}
			if !math.IsNaN(figure) {
				width = max(1.5, figure/largest*longestBar)
				fmt.Fprintf(&body, "<rect x=\"%.0f\" y=\"%.0f\" width=\"%.1f\" height=\"15\" class=%q/>\n", x, top, width, class)
			}
			text(x+width+6, top+12, class, panel.Column.Unit.Format(figure))
		}
		drawn++
	}
	height := 2*margin + (drawn+perLine-1)/perLine*lineHeight
	text(margin, float64(height-margin+2), "note", "Shorter is better. A dash: it has no lock to recover. Method and all figures: docs/benchmarks.md.")
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Corral beside other ways to cache, measured in one run</title>
<style>
text { font: 13px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
text.title { font-size: 14px; font-weight: 600 }
text.note { font-size: 12px; fill: #59636e }
text.ours { font-weight: 600; fill: #0b5cad }
rect.ours { fill: #0b6fd6 }
rect.peer { fill: #aeb6bf }
</style>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
%[3]s</svg>
`, 2*margin+namesWidth+perLine*panelWidth-margin, height, body.String())
}
