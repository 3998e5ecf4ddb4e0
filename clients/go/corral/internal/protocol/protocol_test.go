package protocol_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/clients/go/corral/internal/protocol"
	"github.com/corral-cache/corral/conformance/vectors"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

type ms int64

func (m ms) duration() time.Duration { return time.Duration(m) * time.Millisecond }

func equal[V comparable](t *testing.T, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func unhex(t *testing.T, text string) string {
	t.Helper()
	raw, err := hex.DecodeString(text)
	if err != nil {
		t.Fatal(err)
	}
	return string(raw)
}

var stepNames = map[protocol.Step]string{
	protocol.Serve: "serve", protocol.ServeAndRefresh: "serve_and_refresh", protocol.Rebuild: "rebuild", protocol.Pass: "pass",
	protocol.Reject: "reject", protocol.Wait: "wait", protocol.Busy: "busy", protocol.Failing: "failing", protocol.Unknown: "error",
}

func TestEachAnswerHasOneNextStep(t *testing.T) {
	type vector struct {
		Outcome, Entry, Next string
		Undecodable, Failure bool
		Rejected             int
		Wait                 ms   `json:"wait_ms"`
		Patience             ms   `json:"patience_ms"`
		Granted              bool `json:"batch_granted"`
	}
	vectors.Run(t, "answers.json", "cases", func(t *testing.T, v vector) {
		answer := &corralv1.AcquireLeaseResponse{Outcome: corralv1.Outcome(corralv1.Outcome_value["OUTCOME_"+v.Outcome])}
		if v.Entry != "" {
			answer.Entry = &corralv1.Entry{Freshness: corralv1.Freshness(corralv1.Freshness_value["FRESHNESS_"+v.Entry])}
		}
		if v.Failure {
			answer.Failure = &corralv1.Failure{}
		}
		call := protocol.Call{Wait: v.Wait.duration(), Patience: v.Patience.duration(), Granted: v.Granted}
		equal(t, stepNames[protocol.Next(answer, call, v.Entry != "" && !v.Undecodable, v.Rejected)], v.Next)
	})
}

func TestEarlyRefreshIsDueWhenTheServersWouldBe(t *testing.T) {
	type vector struct {
		FreshFor   ms `json:"fresh_for_ms"`
		Rebuild    ms `json:"rebuild_ms"`
		DrawsFrom  ms `json:"draws_from_ms"`
		Beta, Draw float64
		Due        bool
	}
	vectors.Run(t, "early-refresh.json", "cases", func(t *testing.T, v vector) {
		equal(t, protocol.LeadOf(v.Rebuild.duration(), v.Beta).Due(v.FreshFor.duration(), v.Draw), v.Due)
	})
	vectors.Run(t, "early-refresh.json", "copies", func(t *testing.T, v vector) {
		equal(t, protocol.LeadOf(v.Rebuild.duration(), v.Beta).DrawsFrom(v.FreshFor.duration()), v.DrawsFrom.duration())
	})
}

func TestHugeBetaDrawsFromTheFirstHit(t *testing.T) {
	equal(t, protocol.LeadOf(time.Hour, 1e300).DrawsFrom(time.Minute), 0)
}

func TestTrustCountsFromTheProbeAndAllowsForDrift(t *testing.T) {
	type vector struct {
		StreamAge    ms `json:"stream_age_ms"`
		Received     ms `json:"received_ms"`
		TrustedUntil ms `json:"trusted_until_ms"`
	}
	vectors.Run(t, "heartbeats.json", "cases", func(t *testing.T, v vector) {
		equal(t, protocol.TrustedUntil(v.StreamAge.duration(), v.Received.duration()), v.TrustedUntil.duration())
	})
}

func TestLongOrBinaryNamesAreSentAsDigests(t *testing.T) {
	type vector struct {
		Text, Hex, Digest string
		Repeat            int
	}
	vectors.Run(t, "names.json", "cases", func(t *testing.T, v vector) {
		name := strings.Repeat(v.Text+unhex(t, v.Hex), max(1, v.Repeat))
		equal(t, protocol.Name(name), cmp.Or(v.Digest, name))
	})
}

func TestValuesAreWrappedAsEveryClientWrapsThem(t *testing.T) {
	type vector struct {
		Stored  string  `json:"stored_hex"`
		Value   *string `json:"value_hex"`
		Written bool
	}
	vectors.Run(t, "compression.json", "cases", func(t *testing.T, v vector) {
		value, err := protocol.Unpack([]byte(unhex(t, v.Stored)))
		if equal(t, err == nil, v.Value != nil); v.Value != nil {
			equal(t, hex.EncodeToString(value), *v.Value)
		}
		if v.Written {
			equal(t, hex.EncodeToString(protocol.Pack(value, 0)), v.Stored)
		}
	})
}

func TestInflationIsBounded(t *testing.T) {
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, _ = w.Write(make([]byte, 1<<20))
	equal(t, w.Close(), nil)
	_, err := protocol.Unpack(append([]byte("\x00CZ1"), bytes.Repeat(member.Bytes(), 65)...))
	if err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Fatalf("got error %v, want one that names the limit", err)
	}
}

func FuzzPack(f *testing.F) {
	for _, seed := range []string{"", "\x00CZ", "\x00CZ0", "\x00CZ1\x1f\x8b", strings.Repeat("a", 100)} {
		f.Add([]byte(seed), 0)
		f.Add([]byte(seed), 1)
	}
	f.Fuzz(func(t *testing.T, data []byte, compressFrom int) {
		_, _ = protocol.Unpack(data)
		got, err := protocol.Unpack(protocol.Pack(data, compressFrom))
		if err != nil || !bytes.Equal(got, data) {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestOutboxRowsArePlainASCII(t *testing.T) {
	vectors.Run(t, "outbox.json", "cases", func(t *testing.T, v struct {
		Keys, Tags      []string
		All, Soft       bool
		Settle          uint64 `json:"settle_ms"`
		Postgres, MySQL string
	},
	) {
		for dialect, want := range map[protocol.Dialect]string{protocol.Postgres: v.Postgres, protocol.MySQL: v.MySQL} {
			_, rows, _ := strings.Cut(strings.Join(dialect.Inserts("shop", v.Keys, v.Tags, v.All, v.Soft, v.Settle), ";"), " VALUES ")
			equal(t, rows, want)
		}
	})
}
