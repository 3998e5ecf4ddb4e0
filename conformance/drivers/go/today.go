package main

import (
	"context"

	"github.com/corral-cache/corral/clients/go/corral"
)

// These use what the first release lacks. Its driver is built with first_release.go instead.

func apart(ctx context.Context) context.Context { return corral.Apart(ctx) }

func endWithParts(policy *corral.Policy) { policy.EndWithParts = true }

func tagsOf(r corral.Result[any]) []string { return r.Tags() }

func readDirectly(opts *corral.Options, url string, hit func()) {
	opts.Valkey = url
	opts.Hooks.Fetch = func(stats corral.FetchStats) {
		if stats.Direct {
			hit()
		}
	}
}
