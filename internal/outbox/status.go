package outbox

import (
	"context"
	"fmt"
	"slices"
)

// maxListed bounds each list of rows in a Status.
const maxListed = 100

// Status is what an outbox holds, and what feeds it.
type Status struct {
	Waiting  []Waiting  `json:"waiting"`
	SetAside []SetAside `json:"set_aside"`
	Tracked  []Tracked  `json:"tracked"`
}

// Waiting is a namespace's rows that are yet to be applied.
type Waiting struct {
	Namespace string `json:"namespace"`
	Rows      int64  `json:"rows"`
	OldestMs  int64  `json:"oldest_ms"`
}

// SetAside is the rows that have one problem.
type SetAside struct {
	Problem string `json:"problem"`
	Rows    int64  `json:"rows"`
	FirstID int64  `json:"first_id"`
}

// Tracked is a tracking that is in force, unless it has a problem.
type Tracked struct {
	Tracking
	Problem string `json:"problem,omitempty"`
}

// StatusQueries returns the SQL of a Status's Waiting and SetAside.
func (d *Database) StatusQueries() []string {
	return []string{
		fmt.Sprintf("SELECT left(%s, %d) AS short_namespace, count(*) AS waiting, greatest(coalesce(%s - %s, 0), 0) AS oldest_ms\n"+
			"FROM corral_outbox WHERE due_ms IS NOT NULL GROUP BY 1 ORDER BY 3 DESC LIMIT %d",
			namespaceSQL, maxNamespace+1, d.now(), d.millis("min(created_at)"), maxListed),
		fmt.Sprintf("SELECT left(coalesce(problem, ''), 200) AS short_problem, count(*) AS set_aside, min(id) AS first_id\n"+
			"FROM corral_outbox WHERE due_ms IS NULL GROUP BY 1 ORDER BY 2 DESC LIMIT %d", maxListed),
	}
}

// Installed reports whether the outbox exists.
func (d *Database) Installed(ctx context.Context) (bool, error) {
	found, err := d.table(ctx, d.db, "", "corral_outbox")
	return len(found) > 0, err
}

// Status reads the whole outbox, and checks each tracking against its table.
func (d *Database) Status(ctx context.Context) (status Status, err error) {
	status.Tracked = []Tracked{}
	queries := d.StatusQueries()
	status.Waiting, err = collect(ctx, d.db, queries[0], func(w *Waiting) []any { return []any{&w.Namespace, &w.Rows, &w.OldestMs} })
	if err != nil {
		return status, err
	}
	status.SetAside, err = collect(ctx, d.db, queries[1], func(s *SetAside) []any { return []any{&s.Problem, &s.Rows, &s.FirstID} })
	if err != nil {
		return status, err
	}
	triggers, err := d.triggers(ctx, d.db)
	for len(triggers) > 0 && err == nil {
		first := triggers[0]
		tracking, marked := readMark(first.source)
		var own []trigger
		triggers = slices.DeleteFunc(triggers, func(tr trigger) bool {
			other, _ := readMark(tr.source)
			same := tr.table.String() == first.table.String() && other.mark() == tracking.mark()
			if same {
				own = append(own, tr)
			}
			return same
		})
		if marked {
			tracking.Table = first.table.String()
			first.table.columns, err = d.columns(ctx, d.db, first.table)
			status.Tracked = append(status.Tracked, Tracked{tracking, d.fault(first.table, tracking, own)})
		}
	}
	return status, err
}

// fault says why a tracking's triggers miss writes, or is "".
func (d *Database) fault(t table, tracking Tracking, triggers []trigger) string {
	targets, _ := tracking.targets() // They were checked when the triggers were made.
	for _, target := range targets {
		if err := t.check(target); err != nil {
			return err.Error()
		}
	}
	if !d.complete(len(triggers)) || slices.ContainsFunc(triggers, func(tr trigger) bool { return !tr.enabled }) {
		return "one of its triggers is disabled or gone"
	}
	return ""
}
