package server

import (
	"context"
	"slices"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/internal/doctor"
	"github.com/corral-cache/corral/server/internal/overview"
)

const (
	// However many people have the page open, the servers are asked for reports once in
	// liveEvery, and the store is examined once in examineEvery.
	liveEvery    = 500 * time.Millisecond
	examineEvery = 5 * time.Second
)

// board keeps what the status page and "corral top" need from the store and the other servers.
type board struct {
	server *Server

	mu        sync.Mutex
	collector overview.Collector
	// The servers' reports were asked for at began, and had come at ended.
	servers      []overview.Server
	began, ended time.Time
	// The facts were gathered when the store was in a condition. A change of that outdates them.
	facts     doctor.Facts
	examined  time.Time
	condition storeCondition
}

type storeCondition struct {
	ready      bool
	shardsAway int
}

// view is the board as one viewer may see it.
type view struct {
	overview.Sum
	// findings are worst first. Those about the store are findingsAge old.
	findings    []*corralv1.Finding
	findingsAge time.Duration
}

// view adds up the namespaces that show allows. If exact, every figure is from after the call began.
func (b *board) view(ctx context.Context, exact bool, show func(namespace string) bool) view {
	arrived := time.Now()
	b.mu.Lock()
	if exact && b.began.Before(arrived) || arrived.Sub(b.ended) > liveEvery {
		b.refresh(context.WithoutCancel(ctx))
	}
	servers, facts, examined, age := slices.Clone(b.servers), b.facts, b.examined, time.Since(b.ended)
	b.mu.Unlock()

	for i := range servers {
		if servers[i].Counted {
			servers[i].AgeMs += age.Milliseconds()
		}
	}
	v := view{Sum: overview.Add(servers, show), findingsAge: time.Since(examined)}
	if facts.Err != nil {
		// Other servers may have granted leases, and named pools, that this one never heard of.
		v.LeasesKnown, v.PoolsKnown = false, false
	}
	v.findings = v.Findings(doctor.Examine(facts, show))
	return v
}

func (b *board) refresh(ctx context.Context) {
	s := b.server
	b.began = time.Now()
	var all sync.WaitGroup
	var others []overview.Server
	all.Go(func() { others = b.collector.Collect(ctx) })
	condition := storeCondition{s.Ready(ctx), len(s.shardsAway(ctx, nil))}
	if time.Since(b.examined) > examineEvery || condition != b.condition {
		all.Go(func() {
			b.facts, b.examined, b.condition = s.gather(ctx, s.recorder.Namespaces()), time.Now(), condition
		})
	}
	self := overview.Self(processName(), s.report(ctx))
	all.Wait()
	// These cost no call, so they need not be as old as the other facts.
	b.facts.RoundTrip, b.facts.Silence = s.pulse.read()
	b.facts.Outboxes = s.outboxStates()
	b.servers, b.ended = append([]overview.Server{self}, others...), time.Now()
}
