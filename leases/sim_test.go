package leases_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var (
	seeds = flag.Uint64("seeds", 120, "how many seeds TestSimulation runs")
	until = flag.String("until", "", "ends TestSimulation at the first seed that fails this check, such as P2")
)

// The seed picks the faults. P2 and P6 must hold under all of them; the other promises
// are about time and are checked as far as the faults leave them standing.
var faultMixes = []faults{
	{},
	{skew: 5 * time.Millisecond},
	{lossy: true},
	{evicts: true},
	{lossy: true, evicts: true, skew: 5 * time.Millisecond},
	{lossy: true, evicts: true, skew: time.Minute},
}

// nestEvery is how many seeds there are for each that also runs with loaders that nest.
// It shares no factor with the number of fault mixes.
const nestEvery = 5

func faultsOf(seed uint64) faults { return faultMixes[seed%uint64(len(faultMixes))] }

func simulate(t *testing.T, seed uint64) *world {
	roles := slices.Repeat([]func(*actor){(*actor).read}, 8)
	roles = append(roles, (*actor).write, (*actor).write, (*actor).count, (*actor).count, (*actor).tally, (*actor).keepCopies, (*actor).keepCopies)
	if faultsOf(seed).evicts {
		roles = append(roles, (*actor).lose)
	}
	return play(t, seed, simLength, roles)
}

func simulateNested(t *testing.T, seed uint64) *world {
	return play(t, seed, nestedLength, append(slices.Repeat([]func(*actor){(*actor).browse}, 7), (*actor).change, (*actor).change))
}

func play(t *testing.T, seed uint64, length time.Duration, roles []func(*actor)) (w *world) {
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed, faultsOf(seed))
		var hubs, actors sync.WaitGroup
		running, stop := context.WithCancel(context.Background())
		for i, hub := range w.hubs {
			hubs.Go(func() { hub.Run(running, w.servers[i]) })
		}
		for id, act := range roles {
			actors.Go(func() {
				for a := w.newActor(id); w.now() < length; {
					act(a)
				}
			})
		}
		actors.Wait()
		time.Sleep(time.Second)
		for _, server := range w.servers {
			server.Close()
		}
		stop()
		hubs.Wait()
		w.memory.Close()
	})
	return w
}

func (w *world) check() error {
	err := errors.Join(w.noStaleSet(), w.copiesAreDropped())
	if w.skew >= time.Second {
		return err
	}
	err = errors.Join(err, w.oneRebuild(), w.countsEachIncrementOnce())
	if !w.evicts {
		err = errors.Join(err, w.settles())
	}
	if !w.evicts && !w.lossy {
		err = errors.Join(err, w.nobodyWaitsNeedlessly(), w.noLockTimeToGuess(), w.failingOriginIsSpared())
	}
	return err
}

// A failure replays with: go test ./leases -run 'TestSimulation/seed=N$' -seeds N
func TestSimulation(t *testing.T) {
	// A search for one check's failure plays only the kind of history that the check is about.
	onlyNested := *until == "P8" || *until == "cycle"
	found := false
	for seed := uint64(1); seed <= *seeds && !found; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			var err error
			if !onlyNested {
				w := simulate(t, seed)
				if err = w.check(); len(w.reads) == 0 || len(w.rebuilds) == 0 || len(w.writes) == 0 || len(w.copyUses) == 0 {
					t.Errorf("nothing to check: %d reads, %d rebuilds, %d writes, %d uses of copies", len(w.reads), len(w.rebuilds), len(w.writes), len(w.copyUses))
				}
			}
			if seed%nestEvery == 0 && (onlyNested || *until == "") {
				w := simulateNested(t, seed)
				if err = errors.Join(err, w.checkNested()); !slices.ContainsFunc(w.rebuilds, func(r *rebuild) bool { return len(r.parts) > 0 }) {
					t.Error("nothing to check: no value was built from parts")
				}
			}
			if err != nil {
				found = *until != "" && strings.Contains("\n"+err.Error(), "\n"+*until)
				t.Fatalf("with %+v:\n%v", faultsOf(seed), err)
			}
		})
	}
}

func TestASeedReplaysTheSameHistory(t *testing.T) {
	for seed := range uint64(len(faultMixes)) {
		for _, run := range []func(*testing.T, uint64) *world{simulate, simulateNested} {
			first, second := run(t, seed), run(t, seed)
			for i, read := range first.reads {
				if read != second.reads[i] {
					t.Fatalf("seed %d, read %d:\n%+v\n%+v", seed, i, read, second.reads[i])
				}
			}
		}
	}
}
