//go:build !linux

package server

import "syscall"

// limitUnacknowledged does nothing: TCP_USER_TIMEOUT is Linux's.
func limitUnacknowledged(_, _ string, _ syscall.RawConn) error { return nil }
