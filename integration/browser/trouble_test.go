package browser_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestRefusalsAndFallbacksReachTheHeader(t *testing.T) {
	server := testbed.Serve(t, "--valkey", soundValkey(t).URL(), "--max-waiters", "2")
	p := open(t, server)
	p.await("#state", `^ready$`)
	clients, _ := stampede(t, server, "home", "corral_overload_total", 27)
	for _, c := range clients {
		// A client reports its fallbacks with its next call.
		succeed(c.cache.Fetch(t.Context(), "home", taking(0)))
	}
	p.await("#state", `^problem$`)
	p.await("#headline", `refused.*--max-waiters`)
	p.await("#refused .problem", `^[1-9]`)
	p.await("#fallbacks .problem", `^[1-9]`)
	p.await(row("home")+" .problem", `^[1-9]`)
	p.look("refusals")
}

func TestCallersKeptFromAFailingOriginCountAsRefusedEverywhere(t *testing.T) {
	server := testbed.Serve(t)
	c := connect(t, server, corral.Options{})
	p := open(t, server)
	testbed.Eventually(t, func() error {
		_, err := c.cache.Fetch(t.Context(), "prices", func(context.Context, *corral.Item) (string, error) { return "", errors.New("no database") })
		if _, backingOff := errors.AsType[*corral.FailingError](err); backingOff {
			return nil
		}
		return err
	})
	p.await("#refused .problem, #hot-keys .problem", `^1 \| 1$`)
	p.await("#headline.warning", `failing`)
	if got := server.Metric("corral_refused_total"); got != 1 {
		t.Errorf("corral_refused_total is %v", got)
	}
}

func TestAStoreThatRefusesWritesReachesTheHeader(t *testing.T) {
	for name, test := range map[string]struct {
		fault []string
		want  string
	}{
		"full":                  {[]string{"CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1"}, `(?i)full|memory`},
		"invalidations failing": {[]string{"ACL", "SETUSER", "default", "-evalsha", "-eval"}, `(?i)invalidat|lacks`},
	} {
		t.Run(name, func(t *testing.T) {
			valkey := soundValkey(t)
			server := testbed.Serve(t, "--valkey", valkey.URL())
			c := connect(t, server, corral.Options{})
			succeed(c.cache.Fetch(t.Context(), "home", taking(0, "all")))
			p := open(t, server)
			p.await("#state", `^ready$`)
			valkey.Primaries()[0].Do(test.fault...)
			if name == "full" {
				succeed(c.cache.Fetch(t.Context(), "cold", taking(0)))
			} else if c.InvalidateTags(t.Context(), "all") == nil {
				t.Fatal("the invalidation did not fail")
			}
			p.await("#headline.problem strong", test.want)
			p.await("#headline p", `\w`)
			p.await("#state.problem", `\w`)
		})
	}
}

func TestLeasesAreUnknownWhileTheStoreIsAway(t *testing.T) {
	valkey := soundValkey(t)
	server := testbed.Serve(t, "--valkey", valkey.URL())
	c := connect(t, server, corral.Options{})
	for _, key := range []string{"a", "b", "c"} {
		c.lease(t, key, "db")
	}
	p := open(t, server)
	p.await("#lease-count span", `^3$`)
	valkey.Primaries()[0].Kill()
	p.await("#state", `^not ready$`)
	p.await("#lease-count span, #fallbacks span", `^unknown \| unknown$`)
	p.await("#leases", `unknown which rebuilds are under way\. 3 leases could not be checked`)
	p.await("#pools", `unknown`)
	p.await("#headline.problem p", `\w`)
	if findings := p.text("#findings tbody"); strings.Count(findings, "connection refused") > 1 {
		t.Errorf("the doctor repeats itself: %s", findings)
	}
	p.look("store-away")
	p.lookUp("shop", "a")
	p.await("#key-age", `(?i)store`)
	p.await("#key-facts", `^$`)
}

func TestTheHeaderSaysWhichShardIsAway(t *testing.T) {
	cluster := testbed.Cluster(t)
	p := open(t, testbed.Serve(t, "--valkey", cluster.URL()))
	p.await("#state", `^(ready|warning)$`)
	lost := cluster.Primary("corral:v1:events:0")
	lost.Kill()
	p.await("#state", `^degraded$`)
	p.await("#headline", `^Shard `+regexp.QuoteMeta(lost.Addr())+` is away .*event channel`)
	p.look("shard-away")
}

func TestOldFiguresShowTheirAgeAndASelectionHoldsNothingBack(t *testing.T) {
	server := testbed.Serve(t)
	c := connect(t, server, corral.Options{})
	succeed(c.cache.Fetch(t.Context(), "chosen", taking(0)))
	p := open(t, server)
	p.await("#hot-keys a", `^chosen$`)
	evaluate[bool](p, `getSelection().selectAllChildren(document.querySelector('#hot-keys a bdi')), true`)

	// The row falls in rank and then rises, and its counts change.
	succeed(c.cache.Fetch(t.Context(), "slow", taking(2*time.Second)))
	p.await("#hot-keys a", `^slow \| chosen$`)
	succeed(c.Invalidate(t.Context(), corral.Invalidation{Keys: []string{"chosen"}}))
	c.lease(t, "chosen", "")
	p.await("#hot-keys a", `^chosen \| slow$`)
	p.await(row("chosen"), `running`)
	if selected := evaluate[string](p, `String(getSelection())`); selected != "chosen" {
		t.Errorf("the selection is now %q", selected)
	}

	server.Freeze()
	p.await("#age", `has not answered yet\. What is shown below is \d s old`)
	server.Kill()
	p.await("#age", `does not answer\. What is shown below is \d+ s old`)
	p.await("#state", `^no answer$`)
	p.await("main.outdated #hot-keys a", `chosen`)
	p.look("server-away")

	server.Restart()
	p.await("#hot-keys", `^No server has counted a key`)
	p.await("#age, .outdated", `^$`)
}
