package overview

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	warning = corralv1.Severity_SEVERITY_WARNING
	problem = corralv1.Severity_SEVERITY_PROBLEM
)

// Findings joins the doctor's findings with those about callers and the other servers, worst first. Within
// a severity, an absent store comes first as it explains the rest, and then what callers have just met.
func (s *Sum) Findings(examined []*corralv1.Finding) []*corralv1.Finding {
	causes := slices.DeleteFunc(slices.Clone(examined), func(f *corralv1.Finding) bool { return f.Check != "store" && f.Check != "shard" })
	others := slices.DeleteFunc(slices.Clone(examined), func(f *corralv1.Finding) bool { return slices.Contains(causes, f) })
	// A late outbox serves old values now, while a poor setting only may cause trouble.
	outboxes := slices.DeleteFunc(slices.Clone(others), func(f *corralv1.Finding) bool { return !strings.HasPrefix(f.Check, "outbox") })
	others = slices.DeleteFunc(others, func(f *corralv1.Finding) bool { return slices.Contains(outboxes, f) })
	all := slices.Concat(causes, s.troubles(), outboxes, s.reported, s.absences(), others)
	slices.SortStableFunc(all, func(a, b *corralv1.Finding) int { return cmp.Compare(b.Severity, a.Severity) })
	return all
}

// Headline takes findings that are worst first.
func Headline(findings []*corralv1.Finding) *corralv1.Finding {
	if len(findings) > 0 && findings[0].Severity >= warning {
		return findings[0]
	}
	return &corralv1.Finding{Check: "all", Severity: corralv1.Severity_SEVERITY_OK, Summary: "no check found anything wrong"}
}

func (s *Sum) troubles() (findings []*corralv1.Finding) {
	r := s.Recent
	for _, trouble := range []struct {
		check        string
		severity     corralv1.Severity
		count        int64
		what, advice string
	}{
		{
			"store-full", problem, r.StoreFull, "Valkey is full, so misses go to the origin; writes refused",
			"Set maxmemory-policy to allkeys-lru, or raise maxmemory.",
		},
		{
			"invalidations", problem, r.FailedInvalidations, "old values may still be served; invalidations that failed",
			"Check the other findings, --min-replicas and the callers' tokens; corral_requests_total has the errors' codes. Then repeat the invalidations.",
		},
		{
			"refusals", problem, r.RefusedWaiters, "too many callers wait, and the rest may go to the origin; callers refused",
			"Raise --max-waiters, add a server, or give slow keys a stale time so that nobody waits.",
		},
		{
			"refusals", problem, r.Overloaded, "a server is at one of its caps; calls and connections refused",
			"corral_overload_total names the cap. Raise it, or add a server.",
		},
		{
			"refusals", problem, r.Refused - r.RefusedWaiters, "the store failed callers, who may have gone to the origin; callers refused",
			"Check the other findings and the server's log. This clears a minute after the last refusal.",
		},
		{
			"fallbacks", warning, r.Fallbacks, "clients loaded from the origin without Corral; loads that they reported",
			"The clients' logs say why. Check that they reach every server, and that no server was away.",
		},
		{
			"refusals", warning, r.GaveUp, "callers got nothing from waiting for a rebuild or a pool; waits that ended so",
			"Give the keys with refused callers a stale time, a longer wait or a larger pool.",
		},
		{
			"rebuilds", warning, r.FailedRebuilds, "the origin or its callers are failing; rebuilds that failed",
			"Inspect a key that is failing to see its last error.",
		},
	} {
		if trouble.count > 0 {
			findings = append(findings, &corralv1.Finding{
				Check: trouble.check, Severity: trouble.severity, Advice: trouble.advice,
				Summary: trouble.what + " in the last minute: " + humanize.Comma(trouble.count),
			})
		}
	}
	return findings
}

var adviceFor = map[string]string{
	late:    "Check that server's log and CPU, and that every shard serves.",
	silent:  "Restart it, or check its link to Valkey. It is forgotten after a minute.",
	old:     "Upgrade it. Until then, corral top adds its keys if --addr names it too.",
	unknown: "Put the store right first.",
}

func (s *Sum) absences() (findings []*corralv1.Finding) {
	for _, server := range s.Servers {
		advice, absent := adviceFor[server.State]
		if !absent {
			continue
		}
		figures := "the figures leave out a server: "
		if server.Counted {
			figures = "a server's figures are old: "
		}
		findings = append(findings, &corralv1.Finding{Check: "servers", Severity: warning, Node: server.Name, Summary: figures + server.Detail, Advice: advice})
	}
	return findings
}
