package corral

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/sony/gobreaker/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	maxReplyBytes = 64 << 20
	// The breaker opens after this many reads in a row have failed on every
	// server, and lets one through again after the pause.
	breakerFailures = 3
	breakerPause    = 500 * time.Millisecond
	requestIDLength = 16
)

type (
	stub                  = corralv1.CacheServiceClient
	method[Req, Resp any] func(stub, context.Context, *Req, ...grpc.CallOption) (*Resp, error)
)

func dialOptions(o *Options) []grpc.DialOption {
	transport := insecure.NewCredentials()
	if o.TLS != nil {
		transport = credentials.NewTLS(o.TLS)
	}
	headers := identity{"corral-client": o.Name}
	if o.Token != "" {
		headers["authorization"] = "Bearer " + o.Token
	}
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(headers),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes), grpc.ForceCodecV2(newWireCodec())),
		grpc.WithStaticStreamWindowSize(4 << 20),
		grpc.WithStaticConnWindowSize(16 << 20),
		grpc.WithReadBufferSize(128 << 10),
		grpc.WithIdleTimeout(0),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 10 * time.Second, PermitWithoutStream: true}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 5 * o.Timeout,
		}),
	}
	if o.TracerProvider != nil {
		options = append(options, traceCalls(o.TracerProvider))
	}
	return append(options, o.DialOptions...)
}

// identity is the metadata of every call.
type identity map[string]string

func (i identity) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return i, nil
}

func (identity) RequireTransportSecurity() bool { return false }

func newBreaker(o *Options) *gobreaker.CircuitBreaker[struct{}] {
	return gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     breakerPause,
		ReadyToTrip: func(counts gobreaker.Counts) bool { return counts.ConsecutiveFailures >= breakerFailures },
		// A full store or an overloaded server refuses quickly and still serves some
		// hits, which an open breaker would send to the origin too.
		IsSuccessful: func(err error) bool { return !fleet.Away(err) || status.Code(err) == codes.ResourceExhausted },
		IsExcluded: func(err error) bool {
			return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			switch {
			case from == gobreaker.StateClosed:
				o.Logger.Warn("corral: the servers are away; fetches fall back to their loaders")
				o.Hooks.breaker(true)
			case to == gobreaker.StateClosed:
				o.Logger.Info("corral: the servers are back")
				o.Hooks.breaker(false)
			}
		},
	})
}

// read makes a call that does not wait, behind the breaker.
func read[Req, Resp any](ctx context.Context, c *Client, call method[Req, Resp], req *Req) (resp *Resp, err error) {
	if c.life.Err() != nil {
		return nil, ErrClosed
	}
	_, err = c.breaker.Execute(func() (_ struct{}, err error) {
		resp, err = send(ctx, c, fleet.Call{}, call, req)
		return struct{}{}, err
	})
	if errors.Is(err, gobreaker.ErrOpenState) || errors.Is(err, gobreaker.ErrTooManyRequests) {
		err = status.Error(codes.Unavailable, "the circuit breaker is open")
	}
	return resp, err
}

// write makes a call that has no fallback, so it is tried whatever the breaker says.
func write[Req, Resp any](ctx context.Context, c *Client, wait time.Duration, call method[Req, Resp], req *Req) (*Resp, error) {
	if c.life.Err() != nil {
		return nil, ErrClosed
	}
	return send(ctx, c, fleet.Call{Wait: wait, Write: true}, call, req)
}

func send[Req, Resp any](ctx context.Context, c *Client, how fleet.Call, call method[Req, Resp], req *Req) (resp *Resp, err error) {
	err = c.fleet.Do(ctx, how, func(ctx context.Context, conn grpc.ClientConnInterface) (err error) {
		resp, err = call(corralv1.NewCacheServiceClient(conn), ctx, req)
		return err
	})
	return resp, err
}

// itemError is the error of one result in a batch, or nil.
func itemError(e *corralv1.ItemError) error {
	return status.Error(codes.Code(e.GetCode()), e.GetMessage())
}

// checkResults guards the indexing of a batch's results.
func checkResults(got, want int) error {
	if got != want {
		return status.Error(codes.Internal, fmt.Sprintf("%d results for %d requests", got, want))
	}
	return nil
}

// batches splits requests at the limits of a batch, and yields each part with its offset.
func batches[M proto.Message](requests []M) iter.Seq2[int, []M] {
	return func(yield func(int, []M) bool) {
		start, bytes := 0, 0
		for i, req := range requests {
			size := proto.Size(req)
			if i > start && (i-start == maxBatchItems || bytes+size > maxBatchBytes) {
				if !yield(start, requests[start:i]) {
					return
				}
				start, bytes = i, 0
			}
			bytes += size
		}
		if start < len(requests) {
			yield(start, requests[start:])
		}
	}
}

// requestIDs returns n random ids end to end, to save a batch n allocations.
func requestIDs(n int) string {
	const randomBytes = requestIDLength / 4 * 3
	random := make([]byte, 0, n*randomBytes)
	for range n {
		random = binary.LittleEndian.AppendUint64(random, rand.Uint64())
		random = binary.LittleEndian.AppendUint32(random, rand.Uint32())
	}
	return base64.RawURLEncoding.EncodeToString(random)
}
