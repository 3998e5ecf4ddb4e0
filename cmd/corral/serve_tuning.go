package main

import (
	"runtime"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gRPC clears the whole of a pooled buffer for each message, and its own pool has
// no size between 32 KiB and 1 MiB, where most batches fall. The pool may be
// replaced only while packages are initialised.
func init() {
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(
		256, 1<<10, 2<<10, 4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20))
}

// padHeap spaces out garbage collections until release is called. A server on
// Valkey keeps almost nothing, and would collect after every thousand hits. A
// higher GOGC would multiply a large heap too. The padding is never touched.
func padHeap() (release func()) {
	padding := make([]byte, 16<<20)
	return func() { runtime.KeepAlive(padding) }
}
