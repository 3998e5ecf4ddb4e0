package protocol

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/conformance/vectors"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/stored"
)

func TestRecordsAreJudgedAsTheVectorsSay(t *testing.T) {
	vectors.Run(t, "direct-reads.json", "cases", func(t *testing.T, c struct {
		M          string `json:"m_hex"`
		V          string
		Ledger     map[string]float64
		Now        int64 `json:"now_ms"`
		Entry      *json.RawMessage
		MayRefresh bool `json:"may_refresh"`
		AsPart     bool `json:"as_part"`
	},
	) {
		m, err := hex.DecodeString(c.M)
		if err != nil {
			t.Fatal(err)
		}
		var r Record
		served := r.Fresh(m, []byte(c.V), c.Now)
		if served && len(r.Tags) > 0 {
			var scores []float64
			for _, member := range LedgerMembers(r.Tags) {
				scores = append(scores, c.Ledger[member])
			}
			served = r.Unfenced(scores)
			if r.Unfenced(scores[:len(scores)-tagMembers]) {
				t.Error("it passes without its last tag's scores")
			}
		}
		if served != (c.Entry != nil) {
			t.Fatalf("served is %v", served)
		}
		if !served {
			return
		}
		var got, want corralv1.Entry
		if err := protojson.Unmarshal(*c.Entry, &want); err != nil {
			t.Fatal(err)
		}
		want.Value, want.Freshness = []byte(c.V), corralv1.Freshness_FRESHNESS_FRESH
		if r.Describe(&got, c.Now); !proto.Equal(&got, &want) || r.MayRefresh(c.Now) != c.MayRefresh {
			t.Errorf("got %v, may refresh %v; want %v, %v", &got, r.MayRefresh(c.Now), &want, c.MayRefresh)
		}
		if r.MayBePart() != c.AsPart {
			t.Errorf("that it may be a part is %v", r.MayBePart())
		}
		// The same record, with a last field that is cut short under a right checksum.
		body := slices.Concat(m[revisionSize:len(m)-checksumSize], []byte{0x80})
		if r.Fresh(framed(body), []byte(c.V), c.Now) {
			t.Error("it is served though it does not parse")
		}
	})
}

// framed gives a body its revision and its checksum.
func framed(body []byte) []byte {
	m := append(append([]byte("revision"), body...), checksumTag)
	return binary.LittleEndian.AppendUint32(m, crc32.Checksum(body, castagnoli))
}

func FuzzRecordsDecodeAsWithTheGeneratedCode(f *testing.F) {
	whole, err := proto.Marshal(&stored.Record{
		Incarnation: 1, Newest: 2, SoftFence: 3, HardFence: 4, Filled: 5, PassUntil: 6, SettleUntil: 7, MinReader: 8,
		Value: &stored.Value{
			Version: 9, Size: 10, NotFound: true, StoredAt: 11, FreshMs: 12, StaleMs: 13, StaleIfErrorMs: 14, RebuildMs: new(uint64(15)),
			Tags: []string{"a", "b"}, Stamp: &stored.Stamp{Incarnation: 16, Counter: 17}, Counter: true, Writer: "w", Restamped: true,
			ProvisionalUntil: new(int64(26)),
		},
		Lease: &stored.Lease{GrantedAt: 18, LiveUntil: 19, Stamp: &stored.Stamp{Incarnation: 20, Counter: 21}}, Lapsed: []*stored.Lease{{LiveUntil: 22}},
		Backoff: &stored.Backoff{FailedAt: 23, RetryAt: 24}, Receipts: []*stored.Receipt{{KeepUntil: 25}},
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(whole)
	f.Add(slices.Concat(whole, whole))
	f.Add(whole[:len(whole)/2])
	f.Add([]byte("\x30\x01\x1a\x00\x7b\x7c")) // Two fields of the wrong wire type, and a group.
	f.Fuzz(func(t *testing.T, body []byte) {
		var got Record
		got.Fresh(body, nil, 0)
		got.Fresh(framed(body), nil, 0)

		var s stored.Record
		if proto.Unmarshal(body, &s) != nil {
			return // The fault may lie in a field that the rule skips.
		}
		v := s.GetValue()
		want := Record{
			softFence: s.SoftFence, hardFence: s.HardFence, filled: s.Filled, passUntil: s.PassUntil, minReader: s.MinReader,
			settleUntil: s.SettleUntil, provisionalUntil: v.GetProvisionalUntil(),
			liveUntil: s.GetLease().GetLiveUntil(), retryAt: s.GetBackoff().GetRetryAt(),
			version: v.GetVersion(), size: v.GetSize(), notFound: v.GetNotFound(), storedAt: v.GetStoredAt(),
			freshMs: v.GetFreshMs(), staleMs: v.GetStaleMs(), staleIfErrorMs: v.GetStaleIfErrorMs(),
			rebuildMs: v.GetRebuildMs(), rebuilt: v != nil && v.RebuildMs != nil, Tags: v.GetTags(), counter: v.GetCounter(), restamped: v.GetRestamped(),
			incarnation: v.GetStamp().GetIncarnation(), stamp: v.GetStamp().GetCounter(),
		}
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	})
}
