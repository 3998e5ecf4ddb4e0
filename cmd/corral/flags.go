package main

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

const envPrefix = "CORRAL"

// exact is a key, tag or prefix: every byte of it counts, valid UTF-8 or not.
type exact string

func (e *exact) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("text")
	*e = exact(token.String())
	return err
}

// distinct returns the names without repeats.
func distinct(names []exact) []string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = string(name)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// trimEnvironment drops the white space that files and editors leave around a
// variable's value. An empty variable counts as unset.
func trimEnvironment() {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, envPrefix+"_") {
			continue
		}
		// Neither call fails on a name and a value that came from the environment.
		if value = strings.TrimSpace(value); value == "" {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, value)
		}
	}
}

// trimFlags does the same for every flag's value, unless it is exact.
func trimFlags(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && !flag.IsBool() && flag.Target.Type() != reflect.TypeFor[[]exact]() {
			flag.Mapper = trimmed{flag.Mapper}
		}
		return next(nil)
	})
}

type trimmed struct{ kong.Mapper }

func (t trimmed) Decode(ctx *kong.DecodeContext, target reflect.Value) error {
	if token := ctx.Scan.Peek(); !token.IsEOL() {
		ctx.Scan.Pop()
		ctx.Scan.PushTyped(strings.TrimSpace(token.String()), token.Type)
	}
	return t.Mapper.Decode(ctx, target)
}

// within checks a flag's range.
func within[N int | float64 | time.Duration](flag string, value, lowest, highest N) error {
	if value >= lowest && value <= highest {
		return nil
	}
	return usagef("%s: %v is not from %v to %v", flag, value, lowest, highest)
}
