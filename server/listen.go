package server

import (
	"context"
	"net"
	"time"
)

// Listen opens a TCP listener whose connections notice within about 10 s that
// the other host has vanished, which is what frees that host's leases.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 4 * time.Second, Interval: 2 * time.Second, Count: 3}}
	return config.Listen(ctx, "tcp", address)
}
