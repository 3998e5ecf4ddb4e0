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
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	parsed := kong.Parse(&commands{},
		kong.Name("corral"),
		kong.Description("Corral decides who rebuilds a cache key."),
		kong.DefaultEnvars("CORRAL"),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	parsed.FatalIfErrorf(parsed.Run())
}
