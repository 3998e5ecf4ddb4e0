package protocol_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	"github.com/corral-cache/corral/conformance/vectors"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

var uses = map[string]protocol.Use{"whole": protocol.Whole, "part": protocol.AsPart, "limit": protocol.AsLimit, "fresh_part": protocol.AsFreshPart}

func TestOnlySomeEntriesSuitAPart(t *testing.T) {
	type vector struct {
		Use, Entry             string
		Expired, Suits, Spoils bool
	}
	vectors.Run(t, "parts.json", "entries", func(t *testing.T, v vector) {
		entry := &corralv1.Entry{Freshness: corralv1.Freshness(corralv1.Freshness_value["FRESHNESS_"+v.Entry]), Expired: v.Expired}
		equal(t, uses[v.Use].Suits(entry), v.Suits)
		equal(t, protocol.Spoils(entry), v.Spoils)
	})
}

func TestASpareIsServedOnlyInPlaceOfAnError(t *testing.T) {
	type vector struct {
		Use, Outcome, Next string
		Expired, Failure   bool
		Wait               ms `json:"wait_ms"`
		Patience           ms `json:"patience_ms"`
	}
	vectors.Run(t, "parts.json", "answers", func(t *testing.T, v vector) {
		answer := &corralv1.AcquireLeaseResponse{
			Outcome: corralv1.Outcome(corralv1.Outcome_value["OUTCOME_"+v.Outcome]),
			Entry:   &corralv1.Entry{Freshness: corralv1.Freshness_FRESHNESS_STALE, Expired: v.Expired},
		}
		if v.Failure {
			answer.Failure = &corralv1.Failure{}
		}
		call := protocol.Call{Wait: v.Wait.duration(), Patience: v.Patience.duration(), Use: uses[v.Use]}
		equal(t, stepNames[protocol.Next(answer, call, true, 0)], v.Next)
	})
}

func TestAFillHasWhatItsPartsPassOn(t *testing.T) {
	type vector struct {
		Own, Tags []string
		Parts     []struct {
			Tags            []string
			Foreign, Spoils bool
			Fresh           ms      `json:"fresh_ms"`
			Provisional     *uint64 `json:"provisional_ms"`
			Numbered        int     `json:"numbered_tags"`
			TagBytes        int     `json:"tag_bytes"`
		}
		Spoiled      bool
		EndWithParts bool    `json:"end_with_parts"`
		Inherited    int     `json:"inherited_tags"`
		TTL          uint64  `json:"ttl_ms"`
		Provisional  *uint64 `json:"provisional_ms"`
	}
	const now = time.Minute
	vectors.Run(t, "parts.json", "fills", func(t *testing.T, v vector) {
		sums := []*protocol.Parts{protocol.NewParts(), protocol.NewParts(), nil}
		for i, part := range v.Parts {
			for n := range part.Numbered {
				part.Tags = append(part.Tags, fmt.Sprintf("%0*d", part.TagBytes, n))
			}
			ends := protocol.Ends{Fresh: now + part.Fresh.duration(), Provisional: protocol.EndOf(part.Provisional, now)}
			sums[i%2].Add(protocol.Part{Tags: part.Tags, Ends: ends, Foreign: part.Foreign, Spoils: part.Spoils})
		}
		heritage := protocol.Inherit(v.Own, v.EndWithParts, sums...)
		fill := &corralv1.FillRequest{Policy: &corralv1.Policy{TtlMs: 3_600_000}}
		heritage.Limit(fill, now)
		if v.Tags != nil && !slices.Equal(heritage.Tags, v.Tags) {
			t.Errorf("the tags are %.100q", heritage.Tags[:min(9, len(heritage.Tags))])
		}
		equal(t, heritage.Spoiled, v.Spoiled)
		equal(t, heritage.Inherited, v.Inherited)
		equal(t, fill.GetPolicy().GetTtlMs(), v.TTL)
		equal(t, protocol.EndOf(fill.ProvisionalMs, 0), protocol.EndOf(v.Provisional, 0))
	})
}
