package leases_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/store"
	"github.com/corral-cache/corral/leases"
)

// golden reads a record's metadata that format 1 wrote at the start of a bubble.
// The files never change: every later release must read them.
func golden(t testing.TB, name string) []byte {
	text, err := os.ReadFile("testdata/format1/" + name + ".hex")
	if err != nil {
		t.Fatal(err)
	}
	meta, err := hex.DecodeString(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return meta
}

func (f *fleet) plant(key string, meta []byte, value string) {
	f.Swap(f.Context(), namespace, []store.Swap{{Key: key, Revision: f.stored(key).Revision, Meta: meta, Change: store.SetValue, Value: []byte(value), TTL: time.Hour}})
}

func sealed(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(append(bytes.Clone(body), 0x7d), crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli)))
}

func TestRecordsOfFormat1KeepTheirMeaning(t *testing.T) {
	scenario(t, func(f *fleet) {
		for name, value := range map[string]string{"filled": "v", "soft": "v", "fenced": "v", "tagged": "v", "counter": "41", "leased": "", "failing": "", "passing": "", "settling": ""} {
			f.plant(name, golden(f, name), value)
		}
		if e := f.expect(&ask{Key: "filled"}, hit, "v").Entry; e.FreshForMs != 1000 || e.StaleForMs != 1000 || e.StaleIfErrorForMs != 1000 {
			f.Errorf("got %v", e)
		}
		f.expect(&ask{Key: "soft"}, granted, "v")
		f.expect(&ask{Key: "fenced"}, granted, "")
		// Its ledger is not here.
		f.expect(&ask{Key: "tagged"}, granted, "")
		f.expect(&ask{Key: "failing"}, failing, "")
		f.expect(&ask{Key: "passing"}, pass, "")
		if fresh := f.fill("settling", f.lease("settling"), "v", isStored).FreshForMs; fresh != 300 {
			f.Errorf("fresh for %d ms", fresh)
		}

		f.expect(&ask{Key: "leased", WaitMs: noWait}, busy, "")
		token, _ := os.ReadFile("testdata/format1/leased.token")
		if again := f.expect(&ask{Key: "leased", RequestId: "first"}, granted, "").LeaseToken; again != strings.TrimSpace(string(token)) {
			f.Errorf("the token is now %s", again)
		}
		f.fill("leased", strings.TrimSpace(string(token)), "v", isStored)

		for _, call := range []struct {
			id   string
			want int64
		}{{"first", 41}, {"second", 42}} {
			if response, err := f.a.Increment(f.Context(), namespace, &corralv1.IncrementRequest{Key: "counter", Delta: 1, RequestId: call.id}); response.GetValue() != call.want {
				f.Errorf("increment %s: %v, %v", call.id, response, err)
			}
		}
	})
}

func TestFieldsOfALaterReleaseSurviveAWrite(t *testing.T) {
	scenario(t, func(f *fleet) {
		meta := golden(f, "filled")
		later := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "from the future")
		f.plant("k", sealed(append(meta[:len(meta)-5], later...)), "v")
		f.lease("k")
		if !bytes.Contains(f.stored("k").Meta, later) {
			f.Error("the field is gone")
		}
	})
}

func TestADamagedRecordIsALoggedMissThatTheNextRebuildRepairs(t *testing.T) {
	whole := golden(t, "filled")
	flipped := bytes.Clone(whole)
	flipped[3] ^= 1
	for name, damage := range map[string]struct {
		meta  []byte
		value string
	}{"cut": {whole[:10], "v"}, "flipped": {flipped, "v"}, "not protobuf": {sealed([]byte{0xff}), "v"}, "wrong length": {whole, "vv"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(f *fleet) {
				var log bytes.Buffer
				f.a = leases.New(leases.Options{Store: f, Events: publishFunc(f.publish), Logger: slog.New(slog.NewTextHandler(&log, nil))})
				f.plant("k", damage.meta, damage.value)
				if f.get("k") != nil || !strings.Contains(log.String(), "damaged") {
					f.Errorf("not a logged miss; the log has %q", &log)
				}
				f.fill("k", f.expect(&ask{Key: "k"}, granted, "").LeaseToken, "new", isStored)
				f.expect(&ask{Key: "k"}, hit, "new")
			})
		})
	}
}

// Whatever is stored, even with a good checksum, a Put makes the key readable.
func FuzzStoredRecord(f *testing.F) {
	for _, name := range []string{"filled", "tagged", "counter", "leased", "failing"} {
		meta := golden(f, name)
		f.Add(meta[:len(meta)-5], "v")
	}
	f.Fuzz(func(t *testing.T, body []byte, value string) {
		scenario(t, func(f *fleet) {
			f.plant("k", sealed(body), value)
			f.get("k")
			if token := f.acquire(&ask{Key: "k", WaitMs: noWait}).GetLeaseToken(); token != "" {
				f.fail("k", token)
			}
			_, _ = f.a.Increment(f.Context(), namespace, &corralv1.IncrementRequest{Key: "k", Policy: periods()})
			f.drop("k")
			f.set("k", "new")
			f.expect(&ask{Key: "k"}, hit, "new")
		})
	})
}

func FuzzLeaseToken(f *testing.F) {
	f.Add("")
	f.Add(strings.Repeat("A", 32))
	f.Fuzz(func(t *testing.T, forged string) {
		scenario(t, func(f *fleet) {
			token := f.lease("k")
			_ = f.a.Release(f.Context(), namespace, &corralv1.ReleaseLeaseRequest{Key: "k", LeaseToken: forged})
			f.a.Fill(f.Context(), namespace, []*corralv1.FillRequest{{Key: "k", LeaseToken: forged, Policy: periods()}})
			f.expect(&ask{Key: "k", WaitMs: noWait}, busy, "")
			f.fill("k", token, "v", isStored)
		})
	})
}
