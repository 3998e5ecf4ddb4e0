//go:build slow

package conformance

import (
	"strings"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

// inDoubt needs a client that marks its retries, and a server that reads the mark.
const inDoubt = "retries/a retry that its key cannot recognise is in doubt"

// inFirstRelease leaves out what the first release cannot do: it has no scopes, direct reads or parts.
func inFirstRelease(s scenario) bool {
	return !strings.HasPrefix(s.name, "scopes/") && !s.readsDirectly() && !strings.HasPrefix(s.name, "parts")
}

// corrected has the scenarios that a client of the first release fails, with the
// step at which it does. That it still fails there shows that the scenario catches the fault.
var corrected = map[string]string{
	"php/batches/stale-if-error waits beside a grant":                                  "alice waits b",
	"php/batches/stale-if-error waits on after a grant ends the batch's wait":          "alice waits b",
	"php/batches/a wait that continues has a value after two rebuilds":                 "alice gets a=mine b=second",
	"php/batches/a key that passes is loaded without waiting for the rest":             "alice loads a",
	"php/l1/a copy is refreshed before it expires":                                     "alice refetches k, while l1",
	"php/outages/a batch leaves a server that has lost its store for one that has not": "alice refetches a b",

	"go/values/a write that is refused does not leave the old value":  "server lacks k",
	"php/values/a write that is refused does not leave the old value": "server lacks k",

	"go/" + inDoubt:  "alice finishes",
	"php/" + inDoubt: "alice finishes",
}

func TestFirstReleaseClientsWithTodaysServer(t *testing.T) {
	d := deploy(t, testbed.Serve)
	eachPlay(t, scenariosWhere(t, inFirstRelease), drivers(t, testbed.FirstRelease(t).Dir), false, func(t *testing.T, s scenario, c cast) {
		step, fails := corrected[c.client+"/"+s.name]
		if !fails {
			d.play(t, s, c)
			return
		}
		err := testbed.Run(func(tb testbed.TB) { d.play(tb, s, c) })
		if err == nil || !strings.Contains(err.Error(), ": "+step) {
			t.Errorf("got %v, want a failure at %q", err, step)
		}
	})
}

func TestTodaysClientsWithFirstReleaseServer(t *testing.T) {
	d := deploy(t, testbed.FirstRelease(t).Serve)
	scenarios := scenariosWhere(t, func(s scenario) bool { return inFirstRelease(s) && s.name != inDoubt })
	d.playEach(t, scenarios, drivers(t, ".."), false)
}
