//go:build slow

// Package faults_test checks the promises under real faults. Three servers take
// calls from Go, PHP and Node clients with L1 on, some of which read Valkey directly; each
// episode injects a fault, or a mix, and then checks the recorded history.
// docs/faults.md has the commands.
package faults_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

var (
	soak      = flag.Duration("soak", 0, "go on with mixed faults until this much time has passed")
	seed      = flag.Uint64("seed", 1, "chooses the mixes of faults")
	faultTime = flag.Duration("fault-time", 3*time.Second, "how long a fault lasts that only its end can cure")
)

func TestMain(m *testing.M) {
	waitIfAsked()
	writeIfAsked()
	code := m.Run()
	if testing.Verbose() {
		fmt.Print(outcomes.table())
	}
	os.Exit(code)
}

// rig is three servers on one Valkey deployment.
type rig struct {
	valkey  *testbed.Valkey
	servers []*testbed.Server
	// front has a proxy before each server, and back one behind it. A client of
	// Sentinel or a cluster finds the nodes themselves, so those have no back.
	front, back []*testbed.Proxy
	// side is between the direct readers and Valkey, if the servers have back.
	side       *testbed.Proxy
	replicated bool
	node       nodeProcess
}

// starter starts a server of some release.
type starter func(tb testbed.TB, flags ...string) *testbed.Server

func newRig(t *testing.T, valkey *testbed.Valkey, starters [3]starter, flags ...string) *rig {
	t.Helper()
	r := &rig{valkey: valkey, replicated: slices.Contains(flags, "--min-replicas"), node: startNode(t)}
	if len(valkey.Nodes) == 1 {
		r.side = testbed.NewProxy(t, valkey.Nodes[0].Addr())
	}
	for _, serve := range starters {
		url := valkey.URL()
		if r.side != nil {
			back := testbed.NewProxy(t, valkey.Nodes[0].Addr())
			r.back, url = append(r.back, back), valkey.URLVia(back.Addr())
		}
		server := serve(t, append([]string{"--valkey", url}, flags...)...)
		r.servers, r.front = append(r.servers, server), append(r.front, testbed.NewProxy(t, server.Addr()))
	}
	return r
}

func TestPromisesHoldUnderFaults(t *testing.T) {
	end := time.Now().Add(*soak)
	clusterFaults := append(slices.Clone(failoverFaults), slotMigration)
	for _, plan := range []struct {
		store       string
		start       func(testbed.TB, ...testbed.Option) *testbed.Valkey
		replicas    int
		alone       []fault
		storeFaults []fault
	}{
		{"standalone", testbed.Standalone, 0, slices.Concat([]fault{rollingRestart, everyServerKilled}, holderFaults, serverFaults, clientLinkFaults, standaloneFaults), standaloneFaults},
		{"Sentinel", testbed.Sentinel, 1, append(slices.Clone(failoverFaults), rolledBack), failoverFaults},
		{"Cluster", testbed.Cluster, 1, clusterFaults, clusterFaults},
		{"Cluster, no replicas", testbed.Cluster, 0, shardFaults, shardFaults},
	} {
		t.Run(plan.store, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, plan.start(t, testbed.Replicas(plan.replicas)), [3]starter{testbed.Serve, testbed.Serve, testbed.Serve})
			baseline := r.awaitIdle(t)
			for _, f := range plan.alone {
				t.Run(f.name, func(t *testing.T) { outcomes.add(plan.store, f, r.play(t, f)) })
			}
			random := rand.New(rand.NewPCG(*seed, 0))
			for first := true; first || time.Now().Before(end) && !t.Failed(); first = false {
				mixed := mix(random, plan.storeFaults)
				t.Run("Mixed", func(t *testing.T) {
					t.Log(names(mixed))
					r.play(t, mixed...)
				})
			}
			t.Run("Baseline", func(t *testing.T) { r.awaitBaseline(t, baseline) })
		})
	}
}

// A fleet is mixed for as long as an upgrade takes, and its servers restart meanwhile.
func TestFleetWithTheFirstReleaseKeepsThePromises(t *testing.T) {
	r := newRig(t, testbed.Standalone(t), [3]starter{testbed.Serve, testbed.FirstRelease(t).Serve, testbed.Serve})
	for _, f := range slices.Concat([]fault{rollingRestart}, holderFaults, serverFaults) {
		t.Run(f.name, func(t *testing.T) { r.play(t, f) })
	}
}

// mix draws a fault of the store, and two with other targets. A holder is caught
// first, while its loader is sure to have a lease.
func mix(random *rand.Rand, storeFaults []fault) []fault {
	pick := func(from []fault) fault { return from[random.IntN(len(from))] }
	mixed := []fault{pick(holderFaults), pick(append(slices.Clone(serverFaults), partialRestart)), pick(clientLinkFaults)}
	spared := random.IntN(len(mixed))
	return append(slices.Delete(mixed, spared, spared+1), pick(storeFaults))
}

func names(faults []fault) string {
	all := make([]string, len(faults))
	for i, f := range faults {
		all[i] = f.name
	}
	return strings.Join(all, "; ")
}
