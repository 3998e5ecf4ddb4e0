package leases

import "errors"

// The coordinator's own errors. Any other wraps one of the store's, or the context's.
var (
	ErrBadToken       = errors.New("lease_token is not a token that AcquireLease gave")
	ErrBadWaitToken   = errors.New("wait_token is not a token that AcquireLease gave for this key")
	ErrNoPolicy       = errors.New("policy is required to start a counter")
	ErrNotANumber     = errors.New("the key's value is not a 64-bit decimal integer")
	ErrOverflow       = errors.New("the sum does not fit in 64 bits")
	ErrFetchSingly    = errors.New("the batch already carries 32 MiB of values: fetch this key singly")
	ErrTooManyWaiters = errors.New("this server has as many waiters as it allows")
	ErrContended      = errors.New("other servers keep changing the key")
	ErrStopping       = errors.New("the server is shutting down")
)
