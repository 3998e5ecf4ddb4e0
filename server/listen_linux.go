package server

import (
	"cmp"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnacknowledged sets TCP_USER_TIMEOUT, which connections inherit. TCP sends
// no keepalive while data is unacknowledged, and would retransmit to a vanished
// host for 15 minutes. grpc-go sets the option only if it also sends pings.
func limitUnacknowledged(_, _ string, socket syscall.RawConn) error {
	var refused error
	err := socket.Control(func(fd uintptr) {
		refused = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(vanishedAfter.Milliseconds()))
	})
	return cmp.Or(err, refused)
}
