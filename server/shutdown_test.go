package server_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

func TestClientsThatHaveStoppedReadingDoNotHoldUpAShutdownOrLoseTheirLeases(t *testing.T) {
	t.Parallel()
	url := testbed.Standalone(t).URL()
	leaving, staying := testbed.Serve(t, "--valkey", url), dialAddr(t, testbed.Serve(t, "--valkey", url).Addr())
	cache, conn := dialMetered(t, leaving.Addr())
	token := succeed(cache.AcquireLease(t.Context(), &corralv1.AcquireLeaseRequest{Key: "k", LeaseTtlMs: 20_000})).LeaseToken
	hold := &corralv1.HoldLeaseRequest{Leases: []*corralv1.Lease{{Key: "k", LeaseToken: token}}, MaxHoldMs: 600_000}
	wantCode(t, "HoldLease", firstOf(cache.HoldLease(t.Context(), hold)), codes.OK)
	wantCode(t, "Subscribe", firstOf(cache.Subscribe(t.Context(), &corralv1.SubscribeRequest{})), codes.OK)
	conn.deaf.Store(true)
	flood := &corralv1.InvalidateRequest{}
	for i := range 200 {
		flood.Tags = append(flood.Tags, strings.Repeat("t", 800+i))
	}
	for range 4 {
		succeed(corralv1.NewCacheServiceClient(staying).Invalidate(t.Context(), flood))
	}
	silent := succeed(net.Dial("tcp", leaving.Addr()))
	defer silent.Close()
	succeed(silent.Read(make([]byte, 1)))

	began := time.Now()
	if code := leaving.Terminate(); code != 0 || time.Since(began) > 5*time.Second || strings.Contains(leaving.Logs(), "exiting before") {
		t.Errorf("exit %d after %v: %s", code, time.Since(began), leaving.Logs())
	}
	record := succeed(corralv1.NewAdminServiceClient(staying).Inspect(t.Context(), &corralv1.InspectRequest{Key: "k"}))
	if record.Lease.GetLiveForMs() < 300_000 || record.Failure != nil {
		t.Errorf("the lease was not extended: %v", record)
	}
}
