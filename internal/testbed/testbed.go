// Package testbed runs real Valkey deployments, Corral servers and a faulty
// proxy on free loopback ports, for tests and benchmarks. What it starts ends
// with the test, even if the test binary is killed.
package testbed

import (
	"errors"
	"fmt"
	"log"
	"runtime"
	"slices"
	"sync"
	"time"
)

// patience bounds every wait; it is long, for the sake of loaded machines.
const patience = 60 * time.Second

// TB is the part of testing.TB that the testbed needs. Run gives one to a program.
type TB interface {
	Helper()
	Cleanup(cleanup func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Run lets a program use the testbed. It calls body, ends whatever that started,
// and returns the failure that stopped it, if any.
func Run(body func(tb TB)) error {
	s := &session{}
	s.call(func() { body(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.call(cleanup)
	}
	return s.err
}

type session struct {
	mu       sync.Mutex
	cleanups []func()
	err      error
}

// call gives f a goroutine that Fatalf can end.
func (*session) call(f func()) {
	var running sync.WaitGroup
	running.Go(f)
	running.Wait()
}

func (*session) Helper() {}

func (*session) Logf(format string, args ...any) { log.Printf(format, args...) }

func (s *session) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *session) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err != nil
}

func (s *session) Fatalf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, fmt.Errorf(format, args...))
	runtime.Goexit()
}

// Eventually waits until check returns nil, and fails with its last error after a minute.
func Eventually(tb TB, check func() error) {
	tb.Helper()
	deadline := time.Now().Add(patience)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			tb.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func must(tb TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("testbed: %v", err)
	}
}
