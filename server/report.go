package server

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/corral-cache/corral/internal/stored"
	"github.com/corral-cache/corral/internal/version"
	"github.com/corral-cache/corral/leases"
	"github.com/corral-cache/corral/server/internal/doctor"
	"github.com/corral-cache/corral/server/internal/hotkeys"
	"github.com/corral-cache/corral/server/internal/overview"
)

// reportGap is the least time between two stored reports, however often other servers ask.
const reportGap = 100 * time.Millisecond

// processName is how the other servers' pages name this one.
func processName() string {
	host, _ := os.Hostname() // Without one, the process id must do.
	return fmt.Sprintf("%s:%d", strings.ToValidUTF8(host, "?"), os.Getpid())
}

// answerRollCalls leaves a report in the store whenever another server asks, until ctx ends.
func (s *Server) answerRollCalls(ctx context.Context) {
	var last time.Time
	s.hub.Roster.Answer(ctx, func() {
		time.Sleep(reportGap - time.Since(last))
		if err := s.report(ctx).Leave(ctx, s.options.Store, s.hub.Roster.ID()); err != nil {
			s.options.Logger.DebugContext(ctx, "no report was left for the other servers", "error", err)
		}
		last = time.Now()
	})
}

// report gathers what this server has seen.
func (s *Server) report(ctx context.Context) *overview.Report {
	r := &overview.Report{ID: s.id, Version: version.String(), Waiters: s.admission.Waiters(), Subscribers: s.admission.Subscribers()}
	var all sync.WaitGroup
	all.Go(func() { r.Pools, r.PoolsMissing = s.recorder.Pools(ctx) })
	r.Leases, r.Unchecked = s.liveLeases(ctx)
	all.Wait()
	keys, window := s.recorder.HotKeys.Top(2*hotkeys.Capacity, func(string) bool { return true })
	r.Keys, r.WindowMs = keys, window.Milliseconds()
	r.Seconds, r.Totals, r.Recent = s.recorder.History()
	r.Findings, r.At = doctor.Outboxes(s.outboxStates()), s.options.Store.Now().UnixMilli()
	return r
}

// liveLeases returns, oldest first, the live leases on keys that this server granted or held one on.
// It counts, by namespace, the keys that it had no room for, or that the store did not answer for.
func (s *Server) liveLeases(ctx context.Context) (live []overview.Lease, unchecked map[string]int) {
	asked := time.Now()
	granted, unchecked := s.recorder.Granted()
	var mu sync.Mutex
	var all sync.WaitGroup
	for namespace, keys := range granted {
		all.Go(func() {
			results := s.coordinator.LiveLeases(ctx, namespace, keys)
			mu.Lock()
			defer mu.Unlock()
			for i, result := range results {
				switch {
				case result.Err != nil:
					unchecked[namespace]++
				case result.Response == nil:
					s.recorder.Ended(namespace, keys[i], asked)
				default:
					live = append(live, overview.Lease{Namespace: namespace, Key: keys[i], LeaseInfo: result.Response})
				}
			}
		})
	}
	all.Wait()
	slices.SortFunc(live, overview.OldestFirst)
	return live, unchecked
}

// listeners passes the channel's events to the coordinator, and to the hot keys, which note who sent them.
type listeners struct {
	*leases.Coordinator
	hotKeys *hotkeys.Table
}

func (l listeners) Notify(event *stored.Event) {
	l.Coordinator.Notify(event)
	l.hotKeys.Heard(event)
}
