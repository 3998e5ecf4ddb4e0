package server

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"time"
)

// vanishedAfter is how long a host may stay silent before its connections are
// closed, which is what frees its leases.
const vanishedAfter = 10 * time.Second

// Listen opens "host:port" or "unix:/path".
func Listen(ctx context.Context, address string) (net.Listener, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return listenUnix(ctx, strings.TrimPrefix(path, "//"))
	}
	config := net.ListenConfig{
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 4 * time.Second, Interval: 2 * time.Second, Count: 3},
		Control:         limitUnacknowledged,
	}
	// Multipath sockets refuse the option that Control sets.
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}

// listenUnix replaces the socket of a server that was killed, and nothing else.
func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	if path == "" {
		return nil, errors.New("unix: needs a path, such as unix:/run/corral/corral.sock")
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // If this fails, so does Listen.
		}
	}
	return new(net.ListenConfig).Listen(ctx, "unix", path)
}
