package main

import (
	"io"
	"net"
	"sync/atomic"

	"github.com/corral-cache/corral/internal/testbed"
)

// countingProxy returns an address that forwards to target, and counts what its clients send in one piece.
func (b *bench) countingProxy(target string, requests *atomic.Int64) string {
	listener, err := net.Listen("tcp", testbed.FreeAddr(b))
	b.must(err)
	b.Cleanup(func() { _ = listener.Close() })
	forward := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(countingWriter{server, requests}, client)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go forward(client)
		}
	}()
	return listener.Addr().String()
}

type countingWriter struct {
	to     io.Writer
	writes *atomic.Int64
}

func (c countingWriter) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.to.Write(data)
}
