package integration_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/corral-cache/corral/clients/go/corral"
	"github.com/corral-cache/corral/internal/testbed"
)

// holderVariable turns this test binary into a holder.
const holderVariable = "INTEGRATION_HOLDER"

// holding is the rebuilds that a process starts and never finishes.
type holding struct {
	Addr, Namespace string
	Keys            []string
	LeaseTTL        time.Duration
	Pool            corral.Pool
}

// startHolder returns once another process holds all the leases, on server 0.
func (s *site) startHolder(h holding) *testbed.Process {
	s.t.Helper()
	h.Addr, h.Namespace = s.addr(0), s.namespace
	spec, err := json.Marshal(h)
	need(s.t, err)
	binary, err := os.Executable()
	need(s.t, err)
	return testbed.Start(s.t, testbed.Command{Path: binary, Env: []string{holderVariable + "=" + string(spec)}, Ready: "holding\n"})
}

func holdForever(spec string) error {
	var h holding
	if err := json.Unmarshal([]byte(spec), &h); err != nil {
		return err
	}
	client, err := patientClient(h.Addr, corral.Options{Namespace: h.Namespace, LeaseTTL: h.LeaseTTL, Pool: h.Pool})
	if err != nil {
		return err
	}
	cache := corral.NewCache[string](client, lasting)
	var held atomic.Int64
	ended := make(chan error)
	for _, key := range h.Keys {
		go func() {
			_, err := cache.Fetch(context.Background(), key, func(ctx context.Context, _ *corral.Item) (string, error) {
				if held.Add(1) == int64(len(h.Keys)) {
					fmt.Println("holding")
				}
				<-ctx.Done()
				return "", ctx.Err()
			})
			ended <- fmt.Errorf("the fetch of %s ended: %w", key, err)
		}()
	}
	return <-ended
}
