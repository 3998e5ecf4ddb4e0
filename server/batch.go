package server

import (
	"cmp"
	"context"

	"google.golang.org/grpc/status"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// batch runs an operation for the requests that pass check, and has wrap turn
// each answer, or the reason for none, into a result.
func batch[Request, Response, Result any](
	ctx context.Context, namespace string, requests []Request, check func(Request) error,
	run operation[Request, Response], wrap func(Response, *corralv1.ItemError) Result,
) ([]Result, error) {
	namespace, err := namespaceOf(namespace)
	if err := cmp.Or(err, checkCount("requests", len(requests))); err != nil {
		return nil, err
	}
	results := make([]Result, len(requests))
	valid, places := make([]Request, 0, len(requests)), make([]int, 0, len(requests))
	for i, request := range requests {
		if err := check(request); err != nil {
			var none Response
			results[i] = wrap(none, itemError(err))
		} else {
			valid, places = append(valid, request), append(places, i)
		}
	}
	if len(valid) > 0 {
		for i, result := range run(ctx, namespace, valid) {
			results[places[i]] = wrap(result.Response, itemError(result.Err))
		}
	}
	return results, nil
}

func itemError(err error) *corralv1.ItemError {
	if err == nil {
		return nil
	}
	s := status.Convert(toStatus(err))
	return &corralv1.ItemError{Code: uint32(s.Code()), Message: s.Message()}
}

func (s *cacheService) BatchAcquireLease(ctx context.Context, request *corralv1.BatchAcquireLeaseRequest) (*corralv1.BatchAcquireLeaseResponse, error) {
	type result = corralv1.BatchAcquireLeaseResult
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.acquire, s.acquire(request.SeparateSlots),
		func(response *corralv1.AcquireLeaseResponse, failed *corralv1.ItemError) *result {
			if failed != nil {
				return &result{Result: &corralv1.BatchAcquireLeaseResult_Error{Error: failed}}
			}
			return &result{Result: &corralv1.BatchAcquireLeaseResult_Response{Response: response}}
		})
	return &corralv1.BatchAcquireLeaseResponse{Results: results}, err
}

func (s *cacheService) BatchFill(ctx context.Context, request *corralv1.BatchFillRequest) (*corralv1.BatchFillResponse, error) {
	type result = corralv1.BatchFillResult
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.fill, s.fill,
		func(response *corralv1.FillResponse, failed *corralv1.ItemError) *result {
			if failed != nil {
				return &result{Result: &corralv1.BatchFillResult_Error{Error: failed}}
			}
			return &result{Result: &corralv1.BatchFillResult_Response{Response: response}}
		})
	return &corralv1.BatchFillResponse{Results: results}, err
}

func (s *cacheService) BatchGetStale(ctx context.Context, request *corralv1.BatchGetStaleRequest) (*corralv1.BatchGetStaleResponse, error) {
	type result = corralv1.BatchGetStaleResult
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.getStale, s.getStale,
		func(response *corralv1.GetStaleResponse, failed *corralv1.ItemError) *result {
			if failed != nil {
				return &result{Result: &corralv1.BatchGetStaleResult_Error{Error: failed}}
			}
			return &result{Result: &corralv1.BatchGetStaleResult_Response{Response: response}}
		})
	return &corralv1.BatchGetStaleResponse{Results: results}, err
}

func (s *cacheService) BatchPut(ctx context.Context, request *corralv1.BatchPutRequest) (*corralv1.BatchPutResponse, error) {
	type result = corralv1.BatchPutResult
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.put, s.coordinator.Put,
		func(response *corralv1.PutResponse, failed *corralv1.ItemError) *result {
			if failed != nil {
				return &result{Result: &corralv1.BatchPutResult_Error{Error: failed}}
			}
			return &result{Result: &corralv1.BatchPutResult_Response{Response: response}}
		})
	return &corralv1.BatchPutResponse{Results: results}, err
}
