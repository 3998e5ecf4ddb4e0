package server

import (
	"cmp"
	"context"

	"google.golang.org/grpc/status"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

// batch runs an operation for the requests that pass check, and has set put each answer,
// or the reason for none, into a result. Answered is the case of a result's oneof that
// carries an answer. Results and those cases are allocated at once, not one by one.
func batch[Request, Response, Result, Answered any](
	ctx context.Context, namespace string, requests []Request, check func(Request) error,
	run operation[Request, Response], set func(*Result, *Answered, Response, *corralv1.ItemError),
) ([]*Result, error) {
	namespace, err := namespaceOf(namespace)
	if err := cmp.Or(err, checkCount("requests", len(requests), maxItems)); err != nil {
		return nil, err
	}
	items := make([]struct {
		result   Result
		answered Answered
		invalid  error
	}, len(requests))
	valid := make([]Request, 0, len(requests))
	for i, request := range requests {
		if items[i].invalid = check(request); items[i].invalid == nil {
			valid = append(valid, request)
		}
	}
	var answers []leases.Result[Response]
	if len(valid) > 0 {
		answers = run(ctx, namespace, valid)
	}
	results := make([]*Result, len(requests))
	for i := range items {
		item := &items[i]
		answer := leases.Result[Response]{Err: item.invalid}
		if item.invalid == nil {
			answer, answers = answers[0], answers[1:]
		}
		set(&item.result, &item.answered, answer.Response, itemError(answer.Err))
		results[i] = &item.result
	}
	return results, nil
}

func itemError(err error) *corralv1.ItemError {
	if err == nil {
		return nil
	}
	err = toStatus(err)
	s := status.Convert(err)
	return &corralv1.ItemError{Code: uint32(s.Code()), Message: s.Message(), Scope: scopeOf(err)}
}

func (s *cacheService) BatchAcquireLease(ctx context.Context, request *corralv1.BatchAcquireLeaseRequest) (*corralv1.BatchAcquireLeaseResponse, error) {
	if err := checkHolding(request.Holding); err != nil {
		return nil, err
	}
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.acquire, s.acquire(request.SeparateSlots, request.Holding),
		func(result *corralv1.BatchAcquireLeaseResult, answered *corralv1.BatchAcquireLeaseResult_Response, response *corralv1.AcquireLeaseResponse, failed *corralv1.ItemError) {
			result.Result, answered.Response = answered, response
			if failed != nil {
				result.Result = &corralv1.BatchAcquireLeaseResult_Error{Error: failed}
			}
		})
	return &corralv1.BatchAcquireLeaseResponse{Results: results}, err
}

func (s *cacheService) BatchFill(ctx context.Context, request *corralv1.BatchFillRequest) (*corralv1.BatchFillResponse, error) {
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.fill, s.fill,
		func(result *corralv1.BatchFillResult, answered *corralv1.BatchFillResult_Response, response *corralv1.FillResponse, failed *corralv1.ItemError) {
			result.Result, answered.Response = answered, response
			if failed != nil {
				result.Result = &corralv1.BatchFillResult_Error{Error: failed}
			}
		})
	return &corralv1.BatchFillResponse{Results: results}, err
}

func (s *cacheService) BatchGetStale(ctx context.Context, request *corralv1.BatchGetStaleRequest) (*corralv1.BatchGetStaleResponse, error) {
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.getStale, s.getStale,
		func(result *corralv1.BatchGetStaleResult, answered *corralv1.BatchGetStaleResult_Response, response *corralv1.GetStaleResponse, failed *corralv1.ItemError) {
			result.Result, answered.Response = answered, response
			if failed != nil {
				result.Result = &corralv1.BatchGetStaleResult_Error{Error: failed}
			}
		})
	return &corralv1.BatchGetStaleResponse{Results: results}, err
}

func (s *cacheService) BatchPut(ctx context.Context, request *corralv1.BatchPutRequest) (*corralv1.BatchPutResponse, error) {
	results, err := batch(ctx, request.Namespace, request.Requests, s.limits.put, s.coordinator.Put,
		func(result *corralv1.BatchPutResult, answered *corralv1.BatchPutResult_Response, response *corralv1.PutResponse, failed *corralv1.ItemError) {
			result.Result, answered.Response = answered, response
			if failed != nil {
				result.Result = &corralv1.BatchPutResult_Error{Error: failed}
			}
		})
	return &corralv1.BatchPutResponse{Results: results}, err
}
