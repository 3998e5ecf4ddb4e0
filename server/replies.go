package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/encoding"
	protoencoding "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// smallReply is the most bytes of values and tags that count against no budget.
	smallReply = 256 << 10
	// replyPatience is how long a large reply waits for room. It is long because all
	// the waiters of a large value are answered at once.
	replyPatience = time.Second
)

var protoCodec = encoding.GetCodecV2(protoencoding.Name)

// budgetReply encodes a large reply within the budget. grpc-go queues a reply and
// forgets its call, so the bytes are given back when it frees their buffer.
func (s *Server) budgetReply(ctx context.Context, reply any) (any, error) {
	size, grants := weigh(reply)
	if size <= smallReply {
		return reply, nil
	}
	giveBack, err := s.capacity.replies.take(ctx, size, replyPatience)
	switch {
	case err != nil && grants:
		// Without its token, the lease would keep others waiting until it ran out.
		return reply, nil
	case err != nil:
		return nil, err
	}
	encoded, err := proto.Marshal(reply.(proto.Message))
	if err != nil {
		giveBack()
		return nil, toStatus(err)
	}
	// A connection that closes drops its queue without freeing it.
	giveBack = sync.OnceFunc(giveBack)
	stop := context.AfterFunc(connectionOf(ctx).life, giveBack)
	return encodedReply{mem.NewBuffer(&encoded, whenFreed(func() {
		stop()
		giveBack()
	}))}, nil
}

// weigh returns about how many bytes a reply has, and whether it grants a lease.
func weigh(reply any) (size int, grants bool) {
	switch reply := reply.(type) {
	case *corralv1.AcquireLeaseResponse:
		return weighEntry(reply.GetEntry()), reply.GetLeaseToken() != ""
	case *corralv1.GetStaleResponse:
		return weighEntry(reply.GetEntry()), false
	case *corralv1.BatchAcquireLeaseResponse:
		for _, result := range reply.Results {
			response := result.GetResponse()
			size, grants = size+weighEntry(response.GetEntry()), grants || response.GetLeaseToken() != ""
		}
	case *corralv1.BatchGetStaleResponse:
		for _, result := range reply.Results {
			size += weighEntry(result.GetResponse().GetEntry())
		}
	}
	return size, grants
}

func weighEntry(entry *corralv1.Entry) int {
	size := len(entry.GetValue())
	for _, tag := range entry.GetTags() {
		size += len(tag)
	}
	return size
}

// whenFreed is the mem.BufferPool of one buffer that exists already.
type whenFreed func()

func (whenFreed) Get(length int) *[]byte { return new(make([]byte, length)) }
func (f whenFreed) Put(*[]byte)          { f() }

type encodedReply mem.BufferSlice

// codec is protobuf's, and passes an encodedReply through.
type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(message any) (mem.BufferSlice, error) {
	if encoded, ok := message.(encodedReply); ok {
		return mem.BufferSlice(encoded), nil
	}
	return c.CodecV2.Marshal(message)
}
