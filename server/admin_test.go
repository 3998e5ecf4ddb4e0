package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store/valkey"
	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server"
)

func TestInspectNamesWhatEndedAValue(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Options{})
	ctx := metadata.AppendToOutgoingContext(t.Context(), "corral-client", "web-1")
	keys, tags := []string{"k"}, []string{"b"}
	for name, test := range map[string]struct {
		invalidations []*corralv1.InvalidateRequest
		want          string
	}{
		"expiry":        {nil, "CAUSE_EXPIRED false  "},
		"hard":          {[]*corralv1.InvalidateRequest{{Keys: keys}}, "CAUSE_KEY false  web-1"},
		"soft":          {[]*corralv1.InvalidateRequest{{Keys: keys, Soft: true}}, "CAUSE_KEY true  web-1"},
		"all":           {[]*corralv1.InvalidateRequest{{All: true, Soft: true}}, "CAUSE_NAMESPACE true  web-1"},
		"soft-tag":      {[]*corralv1.InvalidateRequest{{Tags: tags, Soft: true}}, "CAUSE_TAG true b web-1"},
		"the-strongest": {[]*corralv1.InvalidateRequest{{Tags: tags}, {Keys: keys, Tags: []string{"a"}, Soft: true}}, "CAUSE_TAG false b web-1"},
	} {
		began := time.Now()
		policy := &corralv1.Policy{TtlMs: 600_000, StaleMs: 600_000}
		if test.invalidations == nil {
			policy.TtlMs = 1
		}
		succeed(r.Put(ctx, &corralv1.PutRequest{Namespace: name, Key: "k", Tags: []string{"a", "b"}, Policy: policy}))
		for _, invalidation := range test.invalidations {
			invalidation.Namespace = name
			succeed(r.Invalidate(ctx, invalidation))
		}
		testbed.Eventually(t, func() error {
			e := succeed(r.Inspect(ctx, &corralv1.InspectRequest{Namespace: name, Key: "k"})).Ending
			if e == nil || e.AgoMs == nil || int64(*e.AgoMs) > time.Since(began).Milliseconds()+1 || fmt.Sprintf("%v %v %s %s", e.Cause, e.Soft, e.Tag, e.By) != test.want {
				return fmt.Errorf("%s: got %v, want %s", name, e, test.want)
			}
			return nil
		})
	}

	succeed(r.ReleaseLease(ctx, &corralv1.ReleaseLeaseRequest{Key: "k", LeaseToken: r.lease("k"), Failure: &corralv1.Failure{Message: "no database"}}))
	succeed(r.AcquireLease(ctx, &corralv1.AcquireLeaseRequest{Key: "k", LeaseTtlMs: 600_000}))
	if record := succeed(r.Inspect(ctx, &corralv1.InspectRequest{Key: "k"})); record.Lease.GetHolder() != "web-1" || record.Failure.GetMessage() != "no database" || record.Ending != nil {
		t.Errorf("got %v", record)
	}
}

// reportCase is a Valkey deployment, and findings that the report on it must have.
type reportCase struct {
	start       func(testbed.TB, ...testbed.Option) *testbed.Valkey
	config      []string
	minReplicas int
	deny        string
	kill, trust bool
	want        []string
}

var soundConfig = []string{"maxmemory 256mb", "maxmemory-policy allkeys-lru"}

func TestTheStoreReportFindsWhatIsWrongWithRealValkeys(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]reportCase{
		"defaults":       {start: testbed.Standalone, want: []string{"maxmemory WARNING", "eviction-policy WARNING", "replicas NOTE", "clock OK", "events OK", "persistence OK", "ledger OK"}},
		"snapshots":      {start: testbed.Standalone, config: []string{"save 3600 1"}, want: []string{"persistence NOTE"}},
		"trusted AOF":    {start: testbed.Standalone, config: []string{"appendonly yes"}, trust: true, want: []string{"persistence WARNING"}},
		"CONFIG refused": {start: testbed.Standalone, config: append(soundConfig, `rename-command CONFIG ""`), want: []string{"maxmemory OK", "memory OK", "eviction-policy OK"}},
		"INFO refused":   {start: testbed.Standalone, deny: "-info", want: []string{"store OK", "maxmemory NOTE", "persistence WARNING"}},
		"full":           {start: testbed.Standalone, config: []string{"maxmemory 100kb"}, minReplicas: 1, want: []string{"memory WARNING", "replicas PROBLEM"}},
		"away":           {start: testbed.Standalone, kill: true, want: []string{"store PROBLEM", "events PROBLEM"}},
	} {
		t.Run(name, test.run)
	}
}

func (test reportCase) run(t *testing.T) {
	t.Parallel()
	deployment := test.start(t, testbed.Config(test.config...))
	if test.deny != "" {
		deployment.Primaries()[0].Do("ACL", "SETUSER", "default", test.deny)
	}
	shared := succeed(valkey.Open(valkey.Options{URL: deployment.URL(), MinReplicas: test.minReplicas, TrustSnapshots: test.trust}))
	t.Cleanup(shared.Close)
	r := newRig(t, server.Options{Store: shared})
	if test.kill {
		deployment.Primaries()[0].Kill()
	}
	testbed.Eventually(t, func() error {
		got := "\n"
		for _, f := range succeed(r.GetStoreReport(t.Context(), &corralv1.GetStoreReportRequest{})).Findings {
			if (f.Advice == "") != (f.Severity == corralv1.Severity_SEVERITY_OK) {
				t.Errorf("advice belongs with every finding but OK: %v", f)
			}
			got += f.Check + " " + strings.TrimPrefix(f.Severity.String(), "SEVERITY_") + "\n"
		}
		for _, want := range test.want {
			if !strings.Contains(got, "\n"+want+"\n") {
				return fmt.Errorf("no %s in %s", want, got)
			}
		}
		return nil
	})
}
