package server_test

import (
	"context"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	v1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/server/servertest"
)

// No request panics the server or gets a code that the API does not list.
func FuzzRPC(f *testing.F) {
	acquire := &v1.AcquireLeaseRequest{Key: "k", WaitMs: new(uint64(1)), LeaseTtlMs: 5, Beta: new(2.0), Pool: "db", PoolLimit: 1, RequestId: "r"}
	fill := &v1.FillRequest{Key: "k", LeaseToken: unknownToken, Value: []byte("1"), Policy: aMinute(), Tags: []string{"t"}}
	put := &v1.PutRequest{Key: "k", Value: []byte("1"), Policy: aMinute(), Tags: []string{"t"}, IfVersion: new(uint64(0))}
	get := &v1.GetStaleRequest{Key: "k"}
	examples := []proto.Message{
		acquire, fill, put, get,
		&v1.InvalidateRequest{Keys: []string{"k"}, Tags: []string{"t"}, Soft: true, SettleMs: 1},
		&v1.ReleaseLeaseRequest{Key: "k", LeaseToken: unknownToken, Failure: &v1.Failure{Message: "m"}},
		&v1.HoldLeaseRequest{Leases: []*v1.Lease{{Key: "k", LeaseToken: unknownToken}}},
		&v1.SubscribeRequest{KeyPrefixes: []string{"k"}},
		&v1.IncrementRequest{Key: "k", Delta: 1, Policy: aMinute()},
		&v1.BatchAcquireLeaseRequest{Requests: []*v1.AcquireLeaseRequest{acquire, acquire}},
		&v1.BatchFillRequest{Requests: []*v1.FillRequest{fill}},
		&v1.BatchPutRequest{Requests: []*v1.PutRequest{put, put}},
		&v1.BatchGetStaleRequest{Requests: []*v1.GetStaleRequest{get}},
	}
	if rpcs := len(v1.CacheService_ServiceDesc.Methods) + len(v1.CacheService_ServiceDesc.Streams); len(examples) != rpcs {
		f.Fatalf("%d examples for %d RPCs", len(examples), rpcs)
	}
	for i, example := range examples {
		f.Add(uint8(i), succeed(proto.Marshal(example)))
	}
	conn := dialPlain(f, servertest.Start(f))
	f.Fuzz(func(t *testing.T, rpc uint8, body []byte) {
		request := examples[int(rpc)%len(examples)].ProtoReflect().New().Interface()
		if proto.Unmarshal(body, request) != nil {
			return
		}
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		switch err := firstAnswer(ctx, conn, request); status.Code(err) {
		case codes.OK, codes.InvalidArgument, codes.FailedPrecondition, codes.OutOfRange, codes.DeadlineExceeded:
		default:
			t.Errorf("%v: %v", request, err)
		}
	})
}
