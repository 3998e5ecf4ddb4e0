package leases_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// fetchCall is an AcquireLease of the model client.
type fetchCall struct {
	span
	key     string
	holding []*corralv1.Lease
	outcome corralv1.Outcome
}

func (c fetchCall) holds(key string) bool {
	return slices.ContainsFunc(c.holding, func(lease *corralv1.Lease) bool { return lease.Key == key })
}

func (w *world) checkNested() error {
	err := errors.Join(w.noStaleSet(), w.eachFreshRead(w.partsAreRight))
	if w.skew >= time.Second {
		return err
	}
	err = errors.Join(err, w.oneRebuild(), w.eachFreshRead(w.endsWithItsParts), w.onlyCyclesPass())
	if !w.evicts {
		err = errors.Join(err, w.eachFreshRead(w.settlesWithItsParts))
	}
	if !w.evicts && !w.lossy {
		err = errors.Join(err, w.nobodyWaitsNeedlessly(), w.cyclesEnd())
	}
	return err
}

// descent is a value, then one of its parts, then one of that one's, and so on.
type descent []*rebuild

func (d descent) part() *rebuild { return d[len(d)-1] }

func (d descent) staysInItsNamespace() bool {
	return !slices.ContainsFunc(d, func(r *rebuild) bool { return namespaceOf(r.key) != namespaceOf(d[0].key) })
}

// eachFreshRead checks each value that was served as fresh against each of its parts, to any depth.
func (w *world) eachFreshRead(check func(read, descent) error) error {
	byValue := map[string]*rebuild{}
	for _, r := range w.rebuilds {
		byValue[r.value] = r
	}
	for _, r := range w.reads {
		if r.freshness != corralv1.Freshness_FRESHNESS_FRESH {
			continue
		}
		for next := []descent{{byValue[r.value]}}; len(next) > 0; next = next[1:] {
			for _, part := range next[0].part().parts {
				d := append(slices.Clone(next[0]), byValue[part])
				if err := check(r, d); err != nil {
					return fmt.Errorf("%w: %+v is fresh, and has the part %+v at depth %d", err, r, *d.part(), len(d)-1)
				}
				next = append(next, d)
			}
		}
	}
	return nil
}

// P8's two halves.
func (w *world) partsAreRight(r read, d descent) error {
	part := made{[]string{d.part().key}, d.part().grant.end}
	if by := w.outdating(d.part().key, part, d[0].grant.start); by != nil && len(d) == 2 {
		return fmt.Errorf("P8: its rebuild began after %+v", *by)
	}
	if by := w.outdating("", part, r.start); by != nil && d.staysInItsNamespace() {
		return fmt.Errorf("P8: it was read after %+v", *by)
	}
	return nil
}

// isLongAfter allows for clocks, and for the fills that an end travels through as a relative time.
// A read that began before the value's fill may have it by fencing rule 4.
func (w *world) isLongAfter(r read, d descent, end time.Duration) bool {
	return r.start > max(end, d[0].finish.end)+promptly+2*w.skew*time.Duration(len(d))
}

// A value ends with a part on request, and with one of another namespace at any depth.
func (w *world) endsWithItsParts(r read, d descent) error {
	part := d.part()
	capped := len(d) == 2 && d[0].endsWithParts || namespaceOf(part.key) != namespaceOf(d[len(d)-2].key)
	if capped && w.isLongAfter(r, d, part.finish.end+part.ttl) {
		return errors.New("P8: its part's fresh time is over")
	}
	return nil
}

// A value is not fresh once a settle time is over that a part was built in.
func (w *world) settlesWithItsParts(r read, d descent) error {
	part := d.part()
	within, settled := false, time.Duration(0)
	for _, write := range w.writes {
		if write.SettleMs > 0 && write.start < d[0].finish.end && write.covers(part.key, []string{part.key}) {
			settled = max(settled, write.end+simSettle)
			within = within || write.acknowledged && write.end < part.grant.start && part.grant.end < write.start+simSettle-2*w.skew-time.Millisecond
		}
	}
	if within && w.isLongAfter(r, d, settled) {
		return errors.New("P8: its part's settle time is over")
	}
	return nil
}

// No loader here releases with pass_ms, so each pass must be for a cycle.
func (w *world) onlyCyclesPass() error {
	for _, call := range w.fetches {
		if call.outcome == pass && !slices.ContainsFunc(simRing, call.holds) {
			return fmt.Errorf("cycle: %+v is in none, and got a pass", call)
		}
	}
	return nil
}

// No calls wait for one another's leases, in a ring, for longer than cycleTime.
func (w *world) cyclesEnd() error {
	var follow func(chain []fetchCall, together span) error
	follow = func(chain []fetchCall, together span) error {
		for _, call := range w.fetches {
			shared := span{max(together.start, call.start), min(together.end, call.end)}
			if shared.end-shared.start <= cycleTime || !call.holds(chain[len(chain)-1].key) {
				continue
			}
			if slices.ContainsFunc(chain, func(earlier fetchCall) bool { return earlier.span == call.span }) {
				return fmt.Errorf("cycle: %+v lasted for %+v", chain, shared)
			}
			if err := follow(append(slices.Clone(chain), call), shared); err != nil {
				return err
			}
		}
		return nil
	}
	for _, call := range w.fetches {
		if err := follow([]fetchCall{call}, call.span); err != nil {
			return err
		}
	}
	return nil
}
