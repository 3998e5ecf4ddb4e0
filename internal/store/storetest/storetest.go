// Package storetest is the conformance suite that every store runs.
package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/store"
)

// LedgerSize is the ledger size that the suite expects of a store.
const LedgerSize = 3000

const (
	// long outlasts any test.
	long = time.Hour
	// brief is a lifetime whose end a test waits for.
	brief = 50 * time.Millisecond
	// patience bounds every wait.
	patience = 30 * time.Second
)

type behaviour struct {
	name string
	test func(c *check)
}

// Run checks a store against the contract. Each test has a namespace of its own.
func Run(t *testing.T, s store.Store) {
	t.Helper()
	for _, group := range [][]behaviour{general, records, scans, ledgers, pools, channel} {
		for _, b := range group {
			t.Run(b.name, func(t *testing.T) {
				b.test(&check{T: t, store: s, ctx: t.Context(), namespace: rand.Text()})
			})
		}
	}
}

// check is one test, with shorthands that fail it when the store does.
type check struct {
	*testing.T

	store     store.Store
	ctx       context.Context
	namespace string
}

// within is the same test in another namespace.
func (c *check) within(namespace string) *check {
	other := *c
	other.namespace = namespace
	return &other
}

func (c *check) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func equal[T any](c *check, what string, got, want T) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func (c *check) eventually(what string, holds func() bool) {
	c.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.Fatalf("never happened: %s", what)
		}
	}
}

var general = []behaviour{
	{"AnswersPingAndTellsTheTime", func(c *check) {
		c.ok(c.store.Ping(c.ctx))
		if off := time.Since(c.store.Now()).Abs(); off > patience {
			c.Fatalf("Now is off by %v", off)
		}
	}},
	{"EndedContextFailsEveryCallAndWritesNothing", func(c *check) {
		ctx, cancel := context.WithCancel(c.ctx)
		cancel()
		s, slot := c.store, store.Slot{Pool: "p", ID: 1, Now: 1, Until: 60_000}
		_, readErr := s.ReadLedger(ctx, c.namespace, nil)
		_, openErr := s.OpenLedger(ctx, c.namespace, nil, long)
		_, _, takeErr := s.TakeSlot(ctx, c.namespace, slot, 1, 1)
		_, freeErr := s.FreeSlot(ctx, c.namespace, slot, 1)
		for i, err := range []error{
			readErr, openErr, takeErr, freeErr, s.RenewSlot(ctx, c.namespace, slot), s.Ping(ctx), s.Publish(ctx, nil),
			s.Load(ctx, c.namespace, []string{"k"}, store.WithValue)[0].Err,
			s.Swap(ctx, c.namespace, []store.Swap{creation("k", "v")})[0].Err,
			s.Scan(ctx, c.namespace, func([]string) error { return nil }),
			s.InvalidateTags(ctx, c.namespace, store.TagInvalidation{Tags: []string{"t"}, Now: epoch, Keep: long}),
		} {
			if !errors.Is(err, context.Canceled) {
				c.Errorf("call %d: got %v", i, err)
			}
		}
		equal(c, "revision", c.load("k").Revision, 0)
		equal(c, "ledger", c.ledger(), store.Ledger{})
	}},
	{"RecordsLedgersAndPoolsNeverShareAName", func(c *check) {
		c.create("name", "value")
		c.invalidate(store.TagInvalidation{Tags: []string{"name"}, Now: epoch})
		c.take(store.Slot{Pool: "name", ID: 1, Now: epoch, Until: epoch + 60_000}, 1, 1)
		equal(c, "value", string(c.load("name").Value), "value")
		equal(c, "keys", c.scan(), []string{"name"})
	}},
}
