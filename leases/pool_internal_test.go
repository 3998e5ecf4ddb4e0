package leases

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var testPool = poolLimit{name{"shop", "db"}, 1}

// shuffledQueue enters n places in a random order, and returns them oldest first.
func shuffledQueue(n int) (*poolQueues, []*place) {
	queues, places, start := &poolQueues{byPool: map[name]map[int]*poolQueue{}}, make([]*place, n), time.Now()
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(n) {
		places[i] = &place{arrived: start.Add(time.Duration(i))}
		queues.enter(testPool, places[i], 0)
	}
	return queues, places
}

func TestTurnsGoByArrivalWhateverTheOrderOfQueueing(t *testing.T) {
	queues, places := shuffledQueue(1000)
	for i := 1; i < len(places); i += 2 {
		queues.leave(testPool, places[i])
	}
	for i := 0; i < len(places); i += 2 {
		if !queues.takeTurn(testPool, places[i], places[i].arrived) {
			t.Fatalf("place %d is the oldest, but it is not its turn", i)
		}
		queues.leave(testPool, places[i])
	}
	if len(queues.byPool) > 0 {
		t.Error("the empty queue is kept")
	}
}

func BenchmarkQueueingOutOfOrder(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				queues, places := shuffledQueue(n)
				for _, p := range places {
					queues.leave(testPool, p)
				}
			}
		})
	}
}
