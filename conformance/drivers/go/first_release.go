//go:build ignore

package main

import (
	"context"

	"github.com/corral-cache/corral/clients/go/corral"
)

// These stand in for today.go. No scenario that the first release plays needs them.

func apart(ctx context.Context) context.Context { return ctx }

func endWithParts(*corral.Policy) {}

func tagsOf(corral.Result[any]) []string { return nil }

func readDirectly(*corral.Options, string, func()) {}
