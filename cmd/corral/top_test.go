package main

import (
	"strings"
	"testing"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// lacking is the answer of a server that could not count another.
func lacking(self string, other *corralv1.ServerStatus) *corralv1.ListHotKeysResponse {
	return &corralv1.ListHotKeysResponse{
		Servers:  []*corralv1.ServerStatus{{Id: self, Name: self, State: "reporting", Counted: true}, other},
		Headline: &corralv1.Finding{Check: "store", Severity: corralv1.Severity_SEVERITY_PROBLEM, Summary: "away"},
		Findings: []*corralv1.Finding{{
			Check: "servers", Severity: corralv1.Severity_SEVERITY_WARNING, Node: other.Name, Summary: "the figures leave out a server: " + other.Detail,
		}},
	}
}

func TestTopDoesNotSayThatItLeavesOutAServerWhichAnsweredForItself(t *testing.T) {
	unheard := func(name string) *corralv1.ServerStatus { return &corralv1.ServerStatus{Name: name, State: "unknown"} }
	r := rankingOf([]*corralv1.ListHotKeysResponse{lacking("a", unheard("b")), lacking("b", unheard("a"))}, 20)
	if len(r.servers) != 2 || r.counted() != 2 || len(r.findings) != 1 || r.findings[0].Check != "store" {
		t.Errorf("got %v and %v", r.servers, r.findings)
	}
	r = rankingOf([]*corralv1.ListHotKeysResponse{lacking("a", unheard("c")), lacking("b", unheard("c"))}, 20)
	if len(r.servers) != 3 || len(r.findings) != 2 || r.findings[1].Node != "c" {
		t.Errorf("got %v and %v", r.servers, r.findings)
	}
}

func TestTopDoesNotSayThatItLeavesOutANamedServerOfTheFirstRelease(t *testing.T) {
	old := &corralv1.ServerStatus{Id: "1f", State: "old", Detail: "it is of the first release"}
	r := rankingOf([]*corralv1.ListHotKeysResponse{{ServerId: "old"}, lacking("new", old)}, 20)
	if r.counted() != 2 || len(r.findings) != 3 || !strings.Contains(r.findings[2].Summary, "has 1; --addr names 1") {
		t.Errorf("got %v", r.findings)
	}
}
