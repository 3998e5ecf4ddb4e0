// Package overview adds up what every server on a store has seen, for the status page and "corral top".
// The server that is asked makes a roll call; each of the others then leaves a report in the store.
package overview

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

const (
	// reportsNamespace has the reports, as records. No request can name it.
	reportsNamespace = "~servers"
	reportLife       = time.Minute
	// A stored report has at most maxReportedKeys keys, and fewer if it would exceed maxReportBytes.
	maxReportedKeys = 1000
	maxReportBytes  = 512 << 10
)

// Report is what one server has seen. Servers of other versions read it as JSON, so fields may only be added.
type Report struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	// At is the store's time, in Unix milliseconds.
	At          int64              `json:"at"`
	Waiters     int64              `json:"waiters"`
	Subscribers int64              `json:"subscribers"`
	Totals      telemetry.Totals   `json:"totals"`
	Recent      telemetry.Troubles `json:"recent"`
	Seconds     []telemetry.Second `json:"seconds"`
	// Keys are ranked, and cover WindowMs.
	Keys     []*corralv1.HotKey `json:"keys"`
	WindowMs int64              `json:"window_ms"`
	// Leases are oldest first. Unchecked counts, by namespace, the grants whose leases are not listed though they may be live.
	Leases    []Lease          `json:"leases"`
	Unchecked map[string]int   `json:"unchecked"`
	Pools     []telemetry.Pool `json:"pools"`
	// PoolsMissing means that the store did not answer for some pool.
	PoolsMissing bool `json:"pools_missing"`
	// Findings are those that only this server can make.
	Findings []*corralv1.Finding `json:"findings"`
}

// Lease is a live lease.
type Lease struct {
	Namespace string `json:"namespace"`
	Key       string `json:"key"`
	*corralv1.LeaseInfo
}

// Leave stores the report of the server whose probes have that id. It changes the report to make it fit.
func (r *Report) Leave(ctx context.Context, records store.Records, id uint64) error {
	encoded, err := r.encode()
	if err != nil {
		return fmt.Errorf("encoding a report: %w", err)
	}
	key := reportKey(id)
	before := records.Load(ctx, reportsNamespace, []string{key}, store.MetaOnly)[0]
	if before.Err != nil {
		return before.Err
	}
	// A report is urgent, because a full store is what an operator most needs to hear of.
	return records.Swap(ctx, reportsNamespace, []store.Swap{{
		Key: key, Revision: before.Revision, Meta: []byte("report"), Change: store.SetValue, Value: encoded, TTL: reportLife, Urgent: true,
	}})[0].Err
}

func reportKey(id uint64) string { return strconv.FormatUint(id, 16) }

func (r *Report) encode() ([]byte, error) {
	r.Keys = byTurns(r.Keys)
	for most := maxReportedKeys; ; most /= 2 {
		r.Keys, r.Pools = r.Keys[:min(most, len(r.Keys))], r.Pools[:min(most, len(r.Pools))]
		for len(r.Leases) > most {
			r.Unchecked[r.Leases[len(r.Leases)-1].Namespace]++
			r.Leases = r.Leases[:len(r.Leases)-1]
		}
		if encoded, err := json.Marshal(r); err != nil || len(encoded) <= maxReportBytes || most == 0 {
			return encoded, err
		}
	}
}

// byTurns puts each namespace's first key before any second one, so that a busy namespace crowds out no other.
func byTurns(keys []*corralv1.HotKey) []*corralv1.HotKey {
	turn, seen := map[*corralv1.HotKey]int{}, map[string]int{}
	for _, key := range keys {
		turn[key] = seen[key.Namespace]
		seen[key.Namespace]++
	}
	return slices.SortedStableFunc(slices.Values(keys), func(a, b *corralv1.HotKey) int { return cmp.Compare(turn[a], turn[b]) })
}
