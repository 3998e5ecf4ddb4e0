package server

import (
	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/leases"
)

func (s *cacheService) HoldLease(request *corralv1.HoldLeaseRequest, stream corralv1.CacheService_HoldLeaseServer) error {
	namespace, err := validate(request, s.limits.hold)
	if err != nil {
		return err
	}
	first := true
	return toStatus(s.coordinator.Hold(stream.Context(), namespace, request, func(lostKeys []string) error {
		if first {
			first = false
			s.recorder.Held(namespace, request.Leases, lostKeys)
		}
		return stream.Send(&corralv1.HoldLeaseResponse{LostKeys: lostKeys})
	}))
}

func (s *cacheService) Subscribe(request *corralv1.SubscribeRequest, stream corralv1.CacheService_SubscribeServer) error {
	namespace, err := validate(request, s.limits.subscribe)
	if err != nil {
		return err
	}
	subscription := s.hub.Subscribe(namespace, request.KeyPrefixes)
	defer subscription.Close()
	defer s.recorder.Subscribed(namespace)()

	for err = stream.Send(&corralv1.SubscribeResponse{Reset_: true}); err == nil; {
		select {
		case <-stream.Context().Done():
			err = stream.Context().Err()
		case <-s.stopping:
			err = leases.ErrStopping
		case <-subscription.Ready():
			if message := subscription.Take(); message != nil {
				if message.Reset_ {
					s.recorder.Reset(namespace)
				}
				err = stream.Send(message)
			}
		}
	}
	return toStatus(err)
}
