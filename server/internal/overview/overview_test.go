package overview

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

func every(string) bool { return true }

func TestAReportIsBoundedAndKeepsAQuietNamespace(t *testing.T) {
	r := Report{Unchecked: map[string]int{}}
	for i := range 4000 {
		key := fmt.Sprint(i, strings.Repeat("\x01", 1000))
		r.Keys = append(r.Keys, &corralv1.HotKey{Namespace: "busy", Key: key})
		r.Leases = append(r.Leases, Lease{"busy", key, &corralv1.LeaseInfo{}})
	}
	r.Keys = append(r.Keys, &corralv1.HotKey{Namespace: "quiet", Key: "k"})
	encoded, err := r.encode()
	var read Report
	if err != nil || len(encoded) > maxReportBytes || json.Unmarshal(encoded, &read) != nil {
		t.Fatalf("%d bytes: %v", len(encoded), err)
	}
	if read.Keys[1].Namespace != "quiet" || len(read.Leases)+read.Unchecked["busy"] != 4000 {
		t.Errorf("%d keys, %d leases and %v unchecked", len(read.Keys), len(read.Leases), read.Unchecked)
	}
}

func TestAnOldReportsSecondsKeepTheirPlace(t *testing.T) {
	seconds := func(rates ...float64) *Report {
		r := &Report{}
		for _, rate := range rates {
			r.Seconds = append(r.Seconds, telemetry.Second{Requests: rate})
		}
		return r
	}
	sum := Add([]Server{Self("a", seconds(1, 2)), {State: silent, Counted: true, AgeMs: 1200, report: seconds(10, 20, 30)}}, every)
	if want := seconds(10, 20, 31, 2).Seconds; !slices.Equal(sum.Seconds, want) {
		t.Errorf("got %v", sum.Seconds)
	}
}

func TestAnotherServersLateOutboxComesBeforeAPoorSetting(t *testing.T) {
	other := &Report{Findings: []*corralv1.Finding{{Check: "outbox", Severity: warning, Summary: "late"}}}
	sum := Add([]Server{Self("a", &Report{}), {Name: "b", State: reporting, Counted: true, report: other}}, every)
	if got := Headline(sum.Findings([]*corralv1.Finding{{Check: "maxmemory", Severity: warning}})); got.Summary != "on server b: late" {
		t.Errorf("got %v", got)
	}
}
