package conformance

import (
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/corral-cache/corral/internal/testbed"
)

// atOnce is how many plays run together. Most of their time goes on waiting, so it is more than the cores.
const atOnce = 6

func TestClients(t *testing.T) {
	d := deploy(t, testbed.Serve)
	d.playEach(t, scenariosWhere(t, func(s scenario) bool { return !s.needsCluster() }), drivers(t, ".."), false)
}

// A cast is the client that a scenario is played against.
type cast struct {
	client string
	driver []string
	// batched sends even a fetch of one key through the client's method for many.
	batched bool
	// direct gives every client Valkey's URL, though the scenario does not ask for it.
	direct bool
}

func (d *deployment) playEach(t *testing.T, scenarios []scenario, drivers map[string][]string, direct bool) {
	eachPlay(t, scenarios, drivers, direct, func(t *testing.T, s scenario, c cast) { d.play(t, s, c) })
}

// eachPlay runs a subtest for each client and scenario. A scenario that fetches
// a single key gets a second one, which fetches that key as a batch.
func eachPlay(t *testing.T, scenarios []scenario, drivers map[string][]string, direct bool, play func(*testing.T, scenario, cast)) {
	var plays errgroup.Group
	plays.SetLimit(atOnce)
	for _, s := range scenarios {
		single := s.has(func(s step) bool { return (s.verb == "fetches" || s.verb == "refetches") && len(s.keys) == 1 })
		for client, driver := range drivers {
			for batched, suffix := range map[bool]string{false: "", true: " (batched)"} {
				if single || !batched {
					plays.Go(func() error {
						t.Run(client+"/"+s.name+suffix, func(t *testing.T) { play(t, s, cast{client, driver, batched, direct}) })
						return nil
					})
				}
			}
		}
	}
	_ = plays.Wait() // The subtests report their own failures.
}
