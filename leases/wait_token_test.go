package leases_test

import (
	"errors"
	"testing"

	"github.com/corral-cache/corral/leases"
)

func (f *fleet) waitToken(key string) string {
	return f.expect(&ask{Key: key, WaitMs: noWait}, busy, "").WaitToken
}

func TestAWaitTokenTakesOnlyARebuildGrantedAfterIt(t *testing.T) {
	scenario(t, func(f *fleet) {
		first := f.lease("k")
		f.drop("k")
		early := f.waitToken("k")
		f.fill("k", first, "first", invalidated)
		second := f.expect(&ask{Key: "k", WaitToken: early}, granted, "").LeaseToken
		f.drop("k")
		late := f.waitToken("k")
		f.fill("k", second, "second", invalidated)
		f.expect(&ask{Key: "k", WaitToken: early}, hit, "second")
		f.expect(&ask{Key: "k", WaitToken: late}, granted, "")
	})
}

func TestAWaitTokenIsRefusedForAnotherKeyOrIfDamaged(t *testing.T) {
	scenario(t, func(f *fleet) {
		f.lease("a")
		token := f.waitToken("a")
		for _, request := range []*ask{{Key: "b", WaitToken: token}, {Key: "a", WaitToken: token[1:]}} {
			if err := f.a.Acquire(f.Context(), namespace, []*ask{request}, false)[0].Err; !errors.Is(err, leases.ErrBadWaitToken) {
				f.Errorf("%v: got %v", request, err)
			}
		}
	})
}
