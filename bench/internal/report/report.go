// Package report holds a run's figures, judges them, and renders them.
package report

import (
	"math"
	"slices"
)

// Unit says what a figure counts.
type Unit string

// The units.
const (
	Count     Unit = "count"
	Seconds   Unit = "seconds"
	Bytes     Unit = "bytes"
	Ratio     Unit = "ratio"
	PerSecond Unit = "per second"
)

// Report is everything that one run measured.
type Report struct {
	// Machine describes the hardware, the software and the load.
	Machine string   `json:"machine"`
	Targets []Target `json:"targets"`
	Tables  []*Table `json:"tables"`
}

// Table is a set of figures. Rows and columns stand in the order of their first.
type Table struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Columns []Column `json:"columns"`
	Rows    []Row    `json:"rows"`
}

// Column is one kind of figure.
type Column struct {
	Name string `json:"name"`
	Unit Unit   `json:"unit"`
}

// Row is the figures of one peer or operation, by column.
type Row struct {
	Name    string             `json:"name"`
	Figures map[string]float64 `json:"figures"`
}

// Target is a figure and the limit that it should keep.
type Target struct {
	Name  string  `json:"name"`
	Unit  Unit    `json:"unit"`
	Value float64 `json:"value"`
	Limit float64 `json:"limit"`
	// AtLeast makes the limit a lower one.
	AtLeast bool `json:"at_least"`
	Met     bool `json:"met"`
	// Detail says what the figure was made of.
	Detail string `json:"detail,omitempty"`
}

// Table returns the table with that id, which it adds if it is new.
func (r *Report) Table(id, title string) *Table {
	if t := r.find(id); t != nil {
		return t
	}
	t := &Table{ID: id, Title: title}
	r.Tables = append(r.Tables, t)
	return t
}

func (r *Report) find(id string) *Table {
	if i := slices.IndexFunc(r.Tables, func(t *Table) bool { return t.ID == id }); i >= 0 {
		return r.Tables[i]
	}
	return nil
}

// Judge adds a target, and decides whether it is met.
func (r *Report) Judge(t Target) {
	if t.Met = t.Value <= t.Limit; t.AtLeast {
		t.Met = t.Value >= t.Limit
	}
	r.Targets = append(r.Targets, t)
}

// Set records a figure. NaN, which stands for none, leaves the cell empty.
func (t *Table) Set(row string, column Column, figure float64) {
	if math.IsNaN(figure) {
		return
	}
	if !slices.Contains(t.Columns, column) {
		t.Columns = append(t.Columns, column)
	}
	i := slices.IndexFunc(t.Rows, func(r Row) bool { return r.Name == row })
	if i < 0 {
		i, t.Rows = len(t.Rows), append(t.Rows, Row{row, map[string]float64{}})
	}
	t.Rows[i].Figures[column.Name] = figure
}

// Get returns a figure, or NaN.
func (t *Table) Get(row string, column Column) float64 {
	for _, r := range t.Rows {
		if figure, ok := r.Figures[column.Name]; ok && r.Name == row {
			return figure
		}
	}
	return math.NaN()
}

// Percentile is the smallest sample that has that share of all at or below it; NaN without samples.
func Percentile(samples []float64, share float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	rank := int(math.Ceil(share * float64(len(samples))))
	return slices.Sorted(slices.Values(samples))[max(rank, 1)-1]
}

// Median is the 50th percentile.
func Median(samples []float64) float64 { return Percentile(samples, 0.5) }
