package outbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// batch is what became of the rows that one transaction took.
type batch struct {
	mu              sync.Mutex
	applied, failed []row
	// cause is why one of them failed.
	cause error
	// waiting has rows that were not tried.
	waiting   []row
	malformed map[string][]row
	sweeps    map[action][]row
}

func (r *Relay) apply(ctx context.Context, b *batch, rows []row) {
	b.malformed, b.sweeps = map[string][]row{}, map[action][]row{}
	groups := map[action][]row{}
	for _, row := range rows {
		if problem := row.problem(); problem != "" {
			b.malformed[problem] = append(b.malformed[problem], row)
		} else {
			groups[row.action] = append(groups[row.action], row)
		}
	}
	began := time.Now()
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for what, rows := range groups {
		switch {
		case what.kind == kindAll && r.sweeps.reserve(what):
			b.sweeps[what] = rows
		case what.kind == kindAll || time.Since(began) > startTime || ctx.Err() != nil:
			b.waiting = append(b.waiting, rows...)
		default:
			calls.Go(func() error {
				b.note(rows, r.cache.Invalidate(ctx, what.request(rows)))
				return nil
			})
		}
	}
	_ = calls.Wait() // No call returns an error.
}

func (b *batch) note(rows []row, errs []error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, row := range rows {
		if err := errs[min(i, len(errs)-1)]; err != nil {
			b.failed, b.cause = append(b.failed, row), err
		} else {
			b.applied = append(b.applied, row)
		}
	}
}

func (b *batch) malformedCount() (count int) {
	for _, rows := range b.malformed {
		count += len(rows)
	}
	return count
}

func (b *batch) save(ctx context.Context, tx querier, q queue) error {
	err := cmp.Or(q.delete().run(ctx, tx, b.applied), q.retry(retryTime).run(ctx, tx, slices.Concat(b.failed, b.waiting)))
	for problem, rows := range b.malformed {
		err = cmp.Or(err, q.setAside(problem).run(ctx, tx, rows))
	}
	for _, rows := range b.sweeps {
		err = cmp.Or(err, q.postpone(AbandonTime).run(ctx, tx, rows))
	}
	return err
}
