package server

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

const (
	// smallRequest is the flow-control window of a stream: what a client can send
	// before the server asks for more. Only larger requests count against a budget.
	smallRequest = 64 << 10
	// requestPatience is how long a large request waits for room.
	requestPatience = 500 * time.Millisecond
	// uploadTime is how long it may then keep that room without having arrived.
	uploadTime = 30 * time.Second
)

// wire is the part of grpc-go's transport stream that its own parser reads. The
// public API reads a length and then the whole message, with no way to refuse in
// between. Every test of a call fails if an upgrade changes these methods.
type wire interface {
	ReadMessageHeader(header []byte) error
	Read(n int) (mem.BufferSlice, error)
}

// receive reads a call's one request, and admits the call before a large one is sent.
func (a *admission) receive(request any) error {
	stream, ok := grpc.ServerTransportStreamFromContext(a.ctx).(wire)
	if !ok {
		return status.Error(codes.Internal, "this server was built with a version of grpc-go that it does not support")
	}
	var header [5]byte
	if err := stream.ReadMessageHeader(header[:]); err != nil {
		return readError(err)
	}
	var data mem.BufferSlice
	var err error
	switch size := binary.BigEndian.Uint32(header[1:]); {
	case header[0] != 0:
		return status.Error(codes.Unimplemented, "compressed requests are not supported; compress the values instead")
	case size > maxRequest:
		return checkSize("request", int(size), maxRequest)
	case size > smallRequest:
		data, err = a.readLarge(stream, int(size))
	default:
		if data, err = stream.Read(int(size)); err == nil {
			err = a.enter()
		}
	}
	defer data.Free()
	if err != nil {
		return readError(err)
	}
	if err := protoCodec.Unmarshal(data, request); err != nil {
		return invalid("request", "does not decode: %v", err)
	}
	return nil
}

func (a *admission) readLarge(stream wire, size int) (data mem.BufferSlice, err error) {
	if err := a.enter(); err != nil {
		return nil, err
	}
	if a.giveBytes, err = a.lane.bytes.take(a.ctx, size, requestPatience); err != nil {
		return nil, err
	}
	type result struct {
		data mem.BufferSlice
		err  error
	}
	// After a timeout the end of the call ends the read.
	arrived := make(chan result, 1)
	go func() {
		data, err := stream.Read(size)
		arrived <- result{data, err}
	}()
	select {
	case r := <-arrived:
		return r.data, r.err
	case <-time.After(uploadTime):
		return nil, status.Errorf(codes.DeadlineExceeded, "the request did not arrive within %v", uploadTime)
	}
}

func readError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return invalid("request", "is missing or cut short")
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	return status.Error(codes.Unavailable, err.Error())
}
