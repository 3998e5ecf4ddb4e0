package overview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/internal/store"
)

const (
	// answerTime is how long a roll call waits for a server.
	answerTime = 1500 * time.Millisecond
	// clockSlackMs allows for two servers' readings of the store's clock.
	clockSlackMs = 500
)

// The states of a Server, as admin.proto spells them.
const (
	reporting = "reporting"
	late      = "late"
	silent    = "silent"
	stopped   = "stopped"
	old       = "old"
	unknown   = "unknown"
)

// Server says whether a server's figures are in the sums. It has the fields of corralv1.ServerStatus.
type Server struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Version string `json:"version"`
	Self    bool   `json:"self"`
	State   string `json:"state"`
	Counted bool   `json:"counted"`
	AgeMs   int64  `json:"age_ms"`
	Detail  string `json:"detail"`

	report *Report
}

// Self is the server that was asked.
func Self(name string, report *Report) Server {
	return Server{ID: report.ID, Name: name, Version: report.Version, Self: true, State: reporting, Counted: true, report: report}
}

// Collector gets the other servers' reports. It is for one goroutine at a time.
type Collector struct {
	Roster *events.Roster
	Store  store.Store
	// last has the newest report that was read of each server that is still known.
	last map[uint64]*Report
}

// Collect returns the other servers, ordered by name. If there are none, it asks the store nothing.
func (c *Collector) Collect(ctx context.Context) (servers []Server) {
	asked := c.Store.Now().UnixMilli()
	peers, current := c.Roster.Peers()
	if current && len(peers) > 0 {
		waiting, cancel := context.WithTimeout(ctx, answerTime)
		c.Roster.Call(waiting, asked)
		cancel()
		peers, current = c.Roster.Peers()
	}
	c.read(ctx, peers, current)
	for _, peer := range peers {
		server, report := Server{ID: reportKey(peer.ID), Name: peer.Name}, c.last[peer.ID]
		if report != nil {
			server.ID, server.Version = report.ID, report.Version
		}
		// A server answers even if it could not store its report.
		isNew := peer.Answered && report != nil && report.At >= asked-clockSlackMs
		server.State, server.Detail = stateOf(peer, current, isNew)
		if report != nil && !peer.Left {
			server.Counted, server.AgeMs, server.report = true, max(0, c.Store.Now().UnixMilli()-report.At), report
		}
		servers = append(servers, server)
	}
	slices.SortFunc(servers, func(a, b Server) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return servers
}

// read keeps a server's earlier report if it finds no other.
func (c *Collector) read(ctx context.Context, peers []events.Peer, current bool) {
	last := map[uint64]*Report{}
	var ids []uint64
	var keys []string
	for _, peer := range peers {
		if last[peer.ID] = c.last[peer.ID]; current && peer.Name != "" && !peer.Left {
			ids, keys = append(ids, peer.ID), append(keys, reportKey(peer.ID))
		}
	}
	if c.last = last; len(keys) == 0 {
		return
	}
	for i, record := range c.Store.Load(ctx, reportsNamespace, keys, store.WithValueOf(maxReportBytes)) {
		if report := new(Report); json.Unmarshal(record.Value, report) == nil {
			last[ids[i]] = report
		}
	}
}

func stateOf(peer events.Peer, current, answered bool) (state, detail string) {
	switch {
	case peer.Left:
		return stopped, "it has shut down, and its counts have gone with it"
	case !current:
		return unknown, "it cannot be heard while the store or its event channel is away"
	case peer.SilentFor > 0:
		return silent, fmt.Sprintf("it has not been heard for %v: it is dead, frozen or cut off from the store", peer.SilentFor.Round(time.Second))
	case peer.Name == "":
		return old, "it is of the first release, which cannot report"
	case !answered:
		return late, "no new report of it could be read from the store"
	default:
		return reporting, ""
	}
}
