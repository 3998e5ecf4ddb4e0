package server

import (
	"cmp"
	"context"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/events"
	"github.com/corral-cache/corral/leases"
	"github.com/corral-cache/corral/server/internal/telemetry"
)

// cacheService checks requests, hands them to the coordinator, and gives errors their codes.
type cacheService struct {
	corralv1.UnsafeCacheServiceServer
	coordinator *leases.Coordinator
	hub         *events.Hub
	recorder    *telemetry.Recorder
	limits      limits
	stopping    <-chan struct{}
}

// operation is a coordinator's method, which always takes a batch.
type operation[Request, Response any] func(ctx context.Context, namespace string, requests []Request) []leases.Result[Response]

type namespaced interface{ GetNamespace() string }

// single runs an operation for one request.
func single[Request namespaced, Response any](ctx context.Context, request Request, check func(Request) error, run operation[Request, Response]) (none Response, err error) {
	namespace, err := validate(request, check)
	if err != nil {
		return none, err
	}
	result := run(ctx, namespace, []Request{request})[0]
	return result.Response, toStatus(result.Err)
}

// validate checks a request and returns its namespace.
func validate[Request namespaced](request Request, check func(Request) error) (string, error) {
	namespace, err := namespaceOf(request.GetNamespace())
	return namespace, cmp.Or(err, check(request))
}

func (s *cacheService) acquire(separateSlots bool, holding []*corralv1.Lease) operation[*corralv1.AcquireLeaseRequest, *corralv1.AcquireLeaseResponse] {
	return func(ctx context.Context, namespace string, requests []*corralv1.AcquireLeaseRequest) []leases.Result[*corralv1.AcquireLeaseResponse] {
		results := s.coordinator.Acquire(ctx, namespace, requests, separateSlots, holding...)
		s.recorder.Annotate(ctx, namespace, results)
		return results
	}
}

func (s *cacheService) fill(ctx context.Context, namespace string, requests []*corralv1.FillRequest) []leases.Result[*corralv1.FillResponse] {
	results := s.coordinator.Fill(ctx, namespace, requests)
	s.recorder.Filled(namespace, results)
	return results
}

func (s *cacheService) getStale(ctx context.Context, namespace string, requests []*corralv1.GetStaleRequest) []leases.Result[*corralv1.GetStaleResponse] {
	results := s.coordinator.GetStale(ctx, namespace, requests)
	s.recorder.Read(namespace, requests, results)
	return results
}

func (s *cacheService) AcquireLease(ctx context.Context, request *corralv1.AcquireLeaseRequest) (*corralv1.AcquireLeaseResponse, error) {
	if err := checkHolding(request.Holding); err != nil {
		return nil, err
	}
	return single(ctx, request, s.limits.acquire, s.acquire(false, request.Holding))
}

func (s *cacheService) Fill(ctx context.Context, request *corralv1.FillRequest) (*corralv1.FillResponse, error) {
	return single(ctx, request, s.limits.fill, s.fill)
}

func (s *cacheService) GetStale(ctx context.Context, request *corralv1.GetStaleRequest) (*corralv1.GetStaleResponse, error) {
	response, err := single(ctx, request, s.limits.getStale, s.getStale)
	if err != nil || len(request.HistoryOfTags) == 0 {
		return response, err
	}
	namespace, _ := namespaceOf(request.Namespace) // single has checked it
	response.History, err = s.coordinator.TagHistory(ctx, namespace, request.HistoryOfTags)
	return response, toStatus(err)
}

func (s *cacheService) Put(ctx context.Context, request *corralv1.PutRequest) (*corralv1.PutResponse, error) {
	return single(ctx, request, s.limits.put, s.coordinator.Put)
}

func (s *cacheService) Increment(ctx context.Context, request *corralv1.IncrementRequest) (*corralv1.IncrementResponse, error) {
	namespace, err := validate(request, s.limits.increment)
	if err != nil {
		return nil, err
	}
	response, err := s.coordinator.Increment(ctx, namespace, request)
	return response, toStatus(err)
}

func (s *cacheService) Invalidate(ctx context.Context, request *corralv1.InvalidateRequest) (*corralv1.InvalidateResponse, error) {
	namespace, err := validate(request, s.limits.invalidate)
	if err != nil {
		return nil, err
	}
	response, err := s.coordinator.Invalidate(ctx, namespace, request)
	if err == nil {
		s.recorder.Invalidated(namespace, request)
	}
	return response, toStatus(err)
}

func (s *cacheService) ReleaseLease(ctx context.Context, request *corralv1.ReleaseLeaseRequest) (*corralv1.ReleaseLeaseResponse, error) {
	namespace, err := validate(request, s.limits.release)
	if err != nil {
		return nil, err
	}
	if err := s.coordinator.Release(ctx, namespace, request); err != nil {
		return nil, toStatus(err)
	}
	return &corralv1.ReleaseLeaseResponse{}, nil
}
