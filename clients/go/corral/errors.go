package corral

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral/internal/fleet"
	"github.com/corral-cache/corral/clients/go/corral/internal/life"
)

var (
	// ErrNotFound says that the origin has nothing under the key. A loader may
	// return it in place of calling [Item.SetNotFound]. Test for it with [errors.Is]:
	// a loader gets a part's not-found wrapped, so that returning that caches nothing.
	ErrNotFound = errors.New("corral: not found")
	// ErrMiss is Get's answer when nothing is cached under the key.
	ErrMiss = errors.New("corral: miss")
	// ErrUnavailable says that no server could do it, or that their store could
	// not. A write may still have applied. Fetch falls back instead.
	ErrUnavailable = errors.New("unavailable")
	// ErrInDoubt says that an attempt of Increment or PutIfVersion got no answer, and
	// that no retry can tell whether it applied. Repeating the call may apply it twice.
	ErrInDoubt = errors.New("in doubt")
	// ErrTooLarge is Put's answer to a value over the server's limit, or a proxy's.
	ErrTooLarge = errors.New("too large")
	// ErrRecursion says that a loader fetched a key that it is loading.
	ErrRecursion = errors.New("fetched by its own loader")
	// ErrClosed says that the client has been closed.
	ErrClosed = life.ErrClosed
)

// BusyError says that there was nothing to serve, and that the wait ran out or
// too many were waiting.
type BusyError struct {
	Key string
	// RetryAfter is when asking again is worthwhile.
	RetryAfter time.Duration
}

func (e *BusyError) Error() string {
	return fmt.Sprintf("corral: key %s is busy; retry after %v", quote(e.Key), e.RetryAfter)
}

// FailingError says that there was nothing to serve, and that the key's
// rebuilds are backing off after failures.
type FailingError struct {
	Key string
	// RetryAfter is when the next rebuild may start.
	RetryAfter time.Duration
	// Cause is the text of the last loader's error, from whichever process ran it.
	Cause string
}

func (e *FailingError) Error() string {
	return fmt.Sprintf("corral: key %s is failing with %q; retry after %v", quote(e.Key), e.Cause, e.RetryAfter)
}

// PanicError is returned to the caller whose loader panicked.
type PanicError struct {
	// Value is what the loader panicked with.
	Value any
	// Stack is the loader's stack at that moment.
	Stack []byte
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("corral: loader panicked: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if it is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// failed turns the error of a call into the one that its user gets.
func failed(what string, err error) error {
	switch {
	case err == nil:
		return nil
	case fleet.Away(err):
		return fmt.Errorf("corral: %s: %w: %w", what, ErrUnavailable, err)
	case status.Code(err) == codes.InvalidArgument && strings.HasPrefix(status.Convert(err).Message(), "value"),
		fleet.Rejection(err) == http.StatusRequestEntityTooLarge:
		return fmt.Errorf("corral: %s: %w: %w", what, ErrTooLarge, err)
	}
	return fmt.Errorf("corral: %s: %w", what, err)
}

// failedOnce is failed for a write that must not apply twice.
func failedOnce(what string, err error) error {
	if status.Code(err) == codes.Aborted {
		return fmt.Errorf("corral: %s: %w: %w", what, ErrInDoubt, err)
	}
	return failed(what, err)
}

// quote makes a key safe and short enough for a message.
func quote(key string) string { return fmt.Sprintf("%.200q", key) }
