package calls

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// Fallbacks counts the loads without Corral that no server has yet been told of.
type Fallbacks struct{ unreported atomic.Int64 }

// Count notes one run of a loader.
func (f *Fallbacks) Count() { f.unreported.Add(1) }

// Report has the next call carry the count. A server takes it only from a call that succeeds, so a failure puts it back.
func (f *Fallbacks) Report() grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if f.unreported.Load() == 0 || !strings.HasPrefix(method, "/corral.v1.") {
			return invoke(ctx, method, req, reply, conn, opts...)
		}
		loads := f.unreported.Swap(0)
		ctx = metadata.AppendToOutgoingContext(ctx, "corral-fallbacks", strconv.FormatInt(min(loads, math.MaxUint32), 10))
		err := invoke(ctx, method, req, reply, conn, opts...)
		if err != nil {
			f.unreported.Add(loads)
		}
		return err
	})
}
