package doctor

import (
	"fmt"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/outbox"
)

// The ages at which an outbox's oldest row is a warning, and a problem.
const (
	lateRow  = 10 * time.Second
	stuckRow = time.Minute
)

// Outboxes returns the findings about the outboxes that a server relays.
func Outboxes(states []outbox.State) (findings []*corralv1.Finding) {
	for _, state := range states {
		if findings = append(findings, outboxBacklog(state).finding("outbox", state.Database)); state.Known {
			findings = append(findings, outboxSetAside(state).finding("outbox-set-aside", state.Database))
		}
	}
	return findings
}

func outboxBacklog(state outbox.State) verdict {
	const advice = "Old values are served meanwhile. A large write may still be draining; otherwise see the other findings, and the server's log."
	age := fmt.Sprintf("the oldest row has waited for %v", state.Oldest.Round(time.Millisecond))
	switch {
	case state.Err != nil:
		return verdict{problem, state.Err.Error(), "Check that the database runs, the URL in --outbox, and that corral outbox install was run. Meanwhile rows wait."}
	case !state.Known:
		return verdict{note, "the database has yet to answer", "Run doctor again in a few seconds."}
	case state.Oldest > stuckRow:
		return verdict{problem, age, advice}
	case state.Oldest > lateRow:
		return verdict{warning, age, advice}
	case state.Oldest > 0:
		return verdict{fine, age, ""}
	default:
		return verdict{fine, "no row waits", ""}
	}
}

func outboxSetAside(state outbox.State) verdict {
	if state.SetAside == 0 {
		return verdict{fine, "no row is set aside", ""}
	}
	return verdict{warning, fmt.Sprintf("rows set aside, which invalidated nothing: %d", state.SetAside), "Run corral outbox status to see why, then correct or delete them."}
}
