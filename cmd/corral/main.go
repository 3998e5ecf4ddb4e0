// Some systems' bundles have an authority with a negative serial number, which would count as damaged.
//go:debug x509negativeserial=1

// Corral decides who rebuilds a cache key. This command is its server and its operator's tools.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type commands struct {
	Serve serveCommand `cmd:"" help:"Run the server."`

	Demo       demoCommand       `cmd:"" help:"Show a stampede with and without Corral. It needs nothing else."`
	Get        getCommand        `cmd:"" help:"Print a key's value."`
	Invalidate invalidateCommand `cmd:"" help:"Invalidate keys, tags or a namespace."`
	Watch      watchCommand      `cmd:"" help:"Print invalidations as they happen."`
	Drill      drillCommand      `cmd:"" help:"Load-test a deployment's cold path."`
	Inspect    inspectCommand    `cmd:"" help:"Say what is known of a key, and why it is not fresh."`
	Top        topCommand        `cmd:"" help:"Rank the keys whose misses cost most."`
	Doctor     doctorCommand     `cmd:"" help:"Check the store, and say what to do."`
	Outbox     outboxCommand     `cmd:"" help:"Make the table and the triggers with which invalidations commit in a database."`

	Version versionCommand `cmd:"" help:"Print this program's version."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(report(ctx, run(ctx, os.Args[1:])))
}

func run(ctx context.Context, args []string) error {
	trimEnvironment()
	parser := kong.Must(&commands{}, append(valueMappers(),
		kong.Name("corral"),
		kong.Description("Corral decides who rebuilds a cache key."),
		kong.DefaultEnvars(envPrefix),
		kong.PostBuild(trimFlags),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 120}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)...)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parsed, err := parser.Parse(args)
	if err != nil {
		return usagef("%s", withoutSecrets(err.Error(), args))
	}
	return parsed.Run()
}
