package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store/valkey"
	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server"
)

// rigOn is a server with a connection of its own to a real Valkey.
func rigOn(t *testing.T, url string, options server.Options) *rig {
	shared := succeed(valkey.Open(valkey.Options{URL: url}))
	t.Cleanup(shared.Close)
	options.Store = shared
	r := newRig(t, options)
	testbed.Eventually(t, func() error { return unless(r.server.Ready(t.Context()), "not ready") })
	return r
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// client is a real Go client of the server, with a name.
func (r *rig) client(name string) *corral.Client {
	client := succeed(corral.Connect(r.addr, corral.Options{Name: name, Timeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)}))
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

// pageStatus is what tests read of /status.json.
type pageStatus struct {
	Headline pageFinding
	Findings []pageFinding
	Servers  []struct {
		State   string
		Counted bool
		AgeMs   int64 `json:"age_ms"`
	}
	Waiters       int
	Totals        map[string]int
	Recent        map[string]int
	Seconds       []map[string]float64
	HotKeys       []*corralv1.HotKey `json:"hot_keys"`
	LeaseCount    int                `json:"lease_count"`
	LeasesKnown   bool               `json:"leases_known"`
	LeasesUnknown int                `json:"leases_unknown"`
}

type pageFinding struct{ Check, Severity, Summary, Advice string }

func (s pageStatus) states() string {
	var states []string
	for _, server := range s.Servers {
		states = append(states, server.State)
	}
	slices.Sort(states)
	return strings.Join(states, " ")
}

// statusWhen waits until the status passes a check.
func (r *rig) statusWhen(check func(pageStatus) bool, edits ...func(*http.Request)) (status pageStatus) {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		_, body := r.get("/status.json", edits...)
		status = pageStatus{}
		if err := json.Unmarshal([]byte(body), &status); err != nil {
			return err
		}
		return unless(check(status), "the status is %+v", status)
	})
	return status
}

func (r *rig) awaitServers(states string) {
	r.t.Helper()
	r.statusWhen(func(s pageStatus) bool { return s.states() == states })
}

// topWhen waits until the ranking of all servers passes a check.
func (r *rig) topWhen(check func(keys []*corralv1.HotKey) bool) (keys []*corralv1.HotKey) {
	r.t.Helper()
	testbed.Eventually(r.t, func() error {
		keys = succeed(r.ListHotKeys(r.t.Context(), &corralv1.ListHotKeysRequest{AllServers: true, AllNamespaces: true})).Keys
		return unless(check(keys), "the hot keys are %v", keys)
	})
	return keys
}

// origin notes what loaders really ran.
type origin struct {
	mu    sync.Mutex
	runs  map[string]uint64
	spent map[string]time.Duration
}

func newOrigin() *origin {
	return &origin{runs: map[string]uint64{}, spent: map[string]time.Duration{}}
}

func (o *origin) fetch(ctx context.Context, client *corral.Client, key string, policy corral.Policy, work func(*corral.Item) error, options ...corral.FetchOption) {
	// Whether the caller got a value or an error, only what the loader ran is compared.
	_, _ = corral.NewCache[string](client, policy).Fetch(ctx, key, func(_ context.Context, item *corral.Item) (string, error) {
		began := time.Now()
		err := work(item)
		o.mu.Lock()
		defer o.mu.Unlock()
		o.runs[key]++
		o.spent[key] += time.Since(began)
		return "value", err
	}, options...)
}

func (o *origin) ran(key string) (uint64, time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.runs[key], o.spent[key]
}

var anHour = corral.Policy{TTL: time.Hour}

func atOnce(*corral.Item) error { return nil }
