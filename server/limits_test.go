package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	v1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

// firstAnswer makes the RPC that request is named for, unary or stream.
func firstAnswer(ctx context.Context, conn *grpc.ClientConn, request proto.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	method := strings.TrimSuffix(string(request.ProtoReflect().Descriptor().Name()), "Request")
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/corral.v1.CacheService/"+method)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return stream.RecvMsg(&emptypb.Empty{})
}

func distinct(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%01024d", i)
	}
	return names
}

var unknownToken = strings.Repeat("A", 32)

func TestEachLimitHoldsAtItsEdgeAndIsNamedPastIt(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(256 << 20))
	conn := dialPlain(t, servertest.Start(t))
	text := func(n int) string { return strings.Repeat("x", n) }
	const hour, tenYears = 3_600_000, 3653 * 86_400_000
	put := func(p *v1.Policy) proto.Message { return &v1.PutRequest{Key: "k", Policy: p} }
	for _, c := range []struct {
		field   string
		limit   int
		request func(n int) proto.Message
	}{
		{"namespace", 64, func(n int) proto.Message { return &v1.GetStaleRequest{Namespace: text(n), Key: "k"} }},
		{"key", 1024, func(n int) proto.Message { return &v1.AcquireLeaseRequest{Key: text(n)} }},
		{"wait_ms", 60_000, func(n int) proto.Message { return &v1.AcquireLeaseRequest{Key: "w", WaitMs: new(uint64(n))} }},
		{"lease_ttl_ms", hour, func(n int) proto.Message { return &v1.AcquireLeaseRequest{Key: "l", LeaseTtlMs: uint64(n)} }},
		{"request_id", 128, func(n int) proto.Message { return &v1.AcquireLeaseRequest{Key: "r", RequestId: text(n)} }},
		{"hold_id", 128, func(n int) proto.Message { return &v1.AcquireLeaseRequest{Key: "h", HoldId: text(n)} }},
		{"hold_id", 128, func(n int) proto.Message {
			return &v1.HoldLeaseRequest{Leases: []*v1.Lease{{Key: "k", LeaseToken: unknownToken}}, HoldId: text(n)}
		}},
		{"holding", 10_000, func(n int) proto.Message {
			return &v1.BatchAcquireLeaseRequest{Holding: slices.Repeat([]*v1.Lease{{Key: "k", LeaseToken: unknownToken}}, n)}
		}},
		{"holding.key", 1024, func(n int) proto.Message {
			return &v1.AcquireLeaseRequest{Key: "hk", Holding: []*v1.Lease{{Key: text(n), LeaseToken: unknownToken}}}
		}},
		{"holding.namespace", 64, func(n int) proto.Message {
			return &v1.AcquireLeaseRequest{Key: "hn", Holding: []*v1.Lease{{Namespace: text(n), Key: "k", LeaseToken: unknownToken}}}
		}},
		{"pool", 128, func(n int) proto.Message {
			return &v1.AcquireLeaseRequest{Key: "p", Pool: text(n), PoolLimit: math.MaxUint32}
		}},
		{"value", 8 << 20, func(n int) proto.Message { return &v1.PutRequest{Key: "k", Value: make([]byte, n), Policy: aMinute()} }},
		{"value", 8 << 20, func(n int) proto.Message {
			return &v1.FillRequest{Key: "k", LeaseToken: unknownToken, Value: make([]byte, n), Policy: aMinute()}
		}},
		{"tags", 10_000, func(n int) proto.Message {
			return &v1.PutRequest{Key: "k", Tags: slices.Repeat([]string{"t"}, n), Policy: aMinute()}
		}},
		{"tags", 2 << 20, func(n int) proto.Message {
			return &v1.PutRequest{Key: "k", Tags: append(slices.Repeat([]string{text(1000)}, n/1000), text(n%1000)), Policy: aMinute()}
		}},
		{"tags", 1024, func(n int) proto.Message {
			return &v1.IncrementRequest{Key: "n", Tags: []string{text(n)}, Policy: aMinute()}
		}},
		{"inherited_tags", 2, func(n int) proto.Message {
			return &v1.FillRequest{Key: "k", LeaseToken: unknownToken, Tags: distinct(2), InheritedTags: uint32(n), Policy: aMinute()}
		}},
		{"provisional_ms", tenYears, func(n int) proto.Message {
			return &v1.FillRequest{Key: "k", LeaseToken: unknownToken, ProvisionalMs: new(uint64(n)), Policy: aMinute()}
		}},
		{"policy.ttl_ms", tenYears, func(n int) proto.Message { return put(&v1.Policy{TtlMs: uint64(n)}) }},
		{"policy.stale_ms", tenYears, func(n int) proto.Message { return put(&v1.Policy{TtlMs: 1, StaleMs: uint64(n)}) }},
		{"policy.stale_if_error_ms", tenYears, func(n int) proto.Message { return put(&v1.Policy{TtlMs: 1, StaleIfErrorMs: uint64(n)}) }},
		{"policy.jitter", 1, func(n int) proto.Message { return put(&v1.Policy{TtlMs: 1, Jitter: new(float64(n))}) }},
		{"keys", 1000, func(n int) proto.Message { return &v1.InvalidateRequest{Keys: distinct(n)} }},
		{"keys and tags", 1000, func(n int) proto.Message { return &v1.InvalidateRequest{Keys: distinct(1), Tags: distinct(n - 1)} }},
		{"settle_ms", hour, func(n int) proto.Message { return &v1.InvalidateRequest{Keys: distinct(1), SettleMs: uint64(n)} }},
		{"pass_ms", hour, func(n int) proto.Message {
			return &v1.ReleaseLeaseRequest{Key: "k", LeaseToken: unknownToken, PassMs: uint64(n)}
		}},
		{"max_hold_ms", hour, func(n int) proto.Message {
			return &v1.HoldLeaseRequest{Leases: []*v1.Lease{{Key: "k", LeaseToken: unknownToken}}, MaxHoldMs: uint64(n)}
		}},
		{"leases", 1000, func(n int) proto.Message {
			return &v1.HoldLeaseRequest{Leases: slices.Repeat([]*v1.Lease{{Key: "k", LeaseToken: unknownToken}}, n)}
		}},
		{"key_prefixes", 1000, func(n int) proto.Message { return &v1.SubscribeRequest{KeyPrefixes: distinct(n)} }},
		{"requests", 1000, func(n int) proto.Message {
			return &v1.BatchGetStaleRequest{Requests: slices.Repeat([]*v1.GetStaleRequest{{Key: "n"}}, n)}
		}},
	} {
		if err := firstAnswer(t.Context(), conn, c.request(c.limit)); err != nil {
			t.Errorf("%s at %d: %v", c.field, c.limit, err)
		}
		past := status.Convert(firstAnswer(t.Context(), conn, c.request(c.limit+1)))
		if past.Code() != codes.InvalidArgument || !strings.HasPrefix(past.Message(), c.field+" ") || !strings.HasSuffix(past.Message(), fmt.Sprint(" ", c.limit)) {
			t.Errorf("%s past %d: %v", c.field, c.limit, past.Err())
		}
	}
}

func TestABadRequestNamesItsField(t *testing.T) {
	t.Parallel()
	conn := dialPlain(t, servertest.Start(t))
	for field, request := range map[string]proto.Message{
		"namespace":           &v1.GetStaleRequest{Namespace: "a:b", Key: "k"},
		"key":                 &v1.GetStaleRequest{},
		"beta":                &v1.AcquireLeaseRequest{Key: "k", Beta: new(math.NaN())},
		"pool_limit":          &v1.AcquireLeaseRequest{Key: "k", Pool: "db"},
		"policy.ttl_ms":       &v1.PutRequest{Key: "k"},
		"policy":              &v1.IncrementRequest{Key: "k"},
		"lease_token":         &v1.FillRequest{Key: "k", LeaseToken: "made up", Policy: aMinute()},
		"holding.lease_token": &v1.AcquireLeaseRequest{Key: "k", Holding: []*v1.Lease{{Key: "outer", LeaseToken: "made up"}}},
		"keys":                &v1.InvalidateRequest{Soft: true},
		"tags":                &v1.InvalidateRequest{Tags: []string{""}},
		"settle_ms":           &v1.InvalidateRequest{All: true, SettleMs: 1},
		"leases":              &v1.HoldLeaseRequest{},
		"request":             &v1.PutRequest{Value: make([]byte, 40<<20)},
	} {
		if got := status.Convert(firstAnswer(t.Context(), conn, request)); got.Code() != codes.InvalidArgument || !strings.HasPrefix(got.Message(), field+" ") {
			t.Errorf("%s: got %v", field, got.Err())
		}
	}
}
