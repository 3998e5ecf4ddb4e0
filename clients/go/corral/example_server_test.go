package corral_test

import (
	"log"
	"slices"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/server/servertest"
)

// exampleTB stands in for the *testing.T that an example lacks.
type exampleTB struct{ cleanups []func() }

func (*exampleTB) Helper()                           {}
func (*exampleTB) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (tb *exampleTB) Cleanup(f func())               { tb.cleanups = append(tb.cleanups, f) }

func exampleServer() (address string, stop func()) {
	tb := new(exampleTB)
	return servertest.Start(tb).Addr(), func() {
		for _, cleanup := range slices.Backward(tb.cleanups) {
			cleanup()
		}
	}
}

func exampleClient() (client *corral.Client, stop func()) {
	address, stopServer := exampleServer()
	client, err := corral.Connect(address, corral.Options{})
	if err != nil {
		log.Panic(err)
	}
	return client, func() {
		_ = client.Close()
		stopServer()
	}
}
