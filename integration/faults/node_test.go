//go:build slow

package faults_test

import (
	"cmp"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
)

// nodeProcess has the Node clients of all a rig's episodes, since Node is slow until it has compiled its code.
// An unhandled rejection ends it, which fails the episode.
type nodeProcess struct {
	*testbed.Process

	socket string
}

func startNode(t *testing.T) nodeProcess {
	t.Helper()
	socket := filepath.Join(testbed.TempDir(t), "socket")
	return nodeProcess{testbed.Start(t, testbed.Command{
		Path: cmp.Or(os.Getenv("CORRAL_NODE"), "node"), Args: []string{"testdata/worker.mjs", socket}, Ready: "ready\n",
	}), socket}
}

// nodeClient is one client in testdata/worker.mjs, which any number of goroutines may use.
type nodeClient struct {
	setup

	process nodeProcess
	// ended is closed when the connection has, and the client's loaders have returned.
	ended chan struct{}

	mu  sync.Mutex
	out *json.Encoder
	// calls are kept for good, since a loader may run after its call was answered.
	calls []nodeCall
}

type nodeCall struct {
	load    loader
	replies chan map[string]reply
}

func (p nodeProcess) caller(t *testing.T, s setup) (_ caller, closeClient func() error) {
	t.Helper()
	conn, err := net.Dial("unix", p.socket)
	need(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	c := &nodeClient{setup: s, process: p, ended: make(chan struct{}), out: json.NewEncoder(conn)}
	c.send(map[string]any{"addresses": s.addresses, "namespace": s.namespace, "valkey": s.valkey, "maxFallbacks": maxFallbacks})
	in := json.NewDecoder(conn)
	need(t, in.Decode(&struct{}{}))
	go c.listen(in)
	return c.call, func() error {
		c.send(map[string]any{"close": true})
		<-c.ended
		return nil
	}
}

// send leaves it to listen to find that the connection is lost.
func (c *nodeClient) send(message map[string]any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.out.Encode(message)
}

func (c *nodeClient) call(r request, load loader, answered func(map[string]reply)) {
	call := nodeCall{load, make(chan map[string]reply, 1)}
	c.mu.Lock()
	number := len(c.calls)
	c.calls = append(c.calls, call)
	c.mu.Unlock()
	c.send(map[string]any{"call": number, "request": r})
	select {
	case replies := <-call.replies:
		answered(replies)
	case <-c.ended:
		answered(forEveryKey(r, reply{Failure: died, Message: c.process.Logs()}))
	}
}

func (c *nodeClient) listen(in *json.Decoder) {
	defer close(c.ended)
	var loaders sync.WaitGroup
	defer loaders.Wait()
	for {
		var said struct {
			Call, Run, Direct int
			Load              []string
			Replies           map[string]reply
		}
		if in.Decode(&said) != nil {
			return
		}
		c.mu.Lock()
		call := c.calls[said.Call]
		c.mu.Unlock()
		if said.Load != nil {
			loaders.Go(func() { c.send(map[string]any{"run": said.Run, "values": call.load(said.Load)}) })
			continue
		}
		call.replies <- said.Replies
		for range said.Direct {
			c.directHit()
		}
	}
}
