package server

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
)

// guard wraps a service's handlers with what must come before an interceptor,
// which sees a unary call only once its request is in memory: authentication, the
// caps, and the count of every call, refused ones included.
func (s *Server) guard(service grpc.ServiceDesc) *grpc.ServiceDesc {
	service.Methods, service.Streams = slices.Clone(service.Methods), slices.Clone(service.Streams)
	for i, method := range service.Methods {
		name := "/" + service.ServiceName + "/" + method.MethodName
		lane := s.capacity.laneOf(name)
		count := s.recorder.Method(method.MethodName, false)
		service.Methods[i].Handler = func(impl any, ctx context.Context, _ func(any) error, chain grpc.UnaryServerInterceptor) (reply any, err error) {
			defer func(began time.Time) { count(status.Code(err), began) }(time.Now())
			if s.options.Tokens != nil {
				if ctx, err = s.authenticate(ctx); err != nil {
					return nil, err
				}
				// A token that may not make this call anywhere takes no capacity.
				if err = authorize(ctx, name, nil); err != nil {
					return nil, err
				}
			}
			call := &admission{ctx: ctx, server: s, lane: lane}
			defer call.leave()
			if reply, err = method.Handler(impl, ctx, call.receive, chain); err != nil {
				return nil, err
			}
			return s.budgetReply(ctx, reply)
		}
	}
	for i, method := range service.Streams {
		lane := s.capacity.laneOf("/" + service.ServiceName + "/" + method.StreamName)
		count := s.recorder.Method(method.StreamName, true)
		// A stream's interceptors have run by now, and have read nothing.
		service.Streams[i].Handler = func(impl any, stream grpc.ServerStream) (err error) {
			defer func() { count(status.Code(err), time.Time{}) }()
			call := &admission{ctx: stream.Context(), server: s, lane: lane}
			defer call.leave()
			return method.Handler(impl, admittedStream{stream, call})
		}
	}
	return &service
}

// admission is what one call has taken of the server's capacity.
type admission struct {
	ctx    context.Context
	server *Server
	lane   *lane

	entered   bool
	surplus   *connection
	giveBytes func()
}

func (a *admission) enter() error {
	if c := connectionOf(a.ctx); c.surplus.Load() && !c.promote() {
		if !a.lane.urgent {
			return a.server.crowded.refuse()
		}
		a.surplus = c
		c.calls.Add(1)
	}
	err := a.lane.enter()
	a.entered = err == nil
	return err
}

func (a *admission) leave() {
	if a.giveBytes != nil {
		a.giveBytes()
	}
	if a.entered {
		a.lane.leave()
	}
	if a.surplus != nil {
		a.surplus.calls.Add(-1)
	}
}

// admittedStream is a stream with one request.
type admittedStream struct {
	grpc.ServerStream
	call *admission
}

func (s admittedStream) RecvMsg(request any) error {
	if err := s.call.receive(request); err != nil || s.call.server.options.Tokens == nil {
		return err
	}
	method, _ := grpc.Method(s.call.ctx)
	return authorize(s.call.ctx, method, request)
}
