package integration_test

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// phpWorker is a long-lived PHP process with APCu, and its host's L1 listener.
type phpWorker struct {
	t      *testing.T
	socket string
}

type phpCommand struct {
	Do    string   `json:"do"`
	Key   []byte   `json:"key"`
	Value any      `json:"value"`
	Tags  []string `json:"tags"`
	Wait  float64  `json:"wait"`
	// Parts are keys that the loader fetches in turn. It adds their values to its own.
	Parts []string `json:"parts,omitempty"`

	Pool      string `json:"pool,omitempty"`
	PoolLimit int    `json:"pool_limit,omitempty"`
}

// phpReply has a result's source, or an exception's class in its place.
type phpReply struct {
	Source string          `json:"source"`
	Value  json.RawMessage `json:"value"`
}

func startPHPWorker(t *testing.T, addr string) *phpWorker {
	t.Helper()
	return startPHPWorkerWithTimeout(t, addr, 20*time.Second)
}

func startPHPWorkerWithTimeout(t *testing.T, addr string, timeout time.Duration) *phpWorker {
	t.Helper()
	dir := testbed.TempDir(t)
	worker := &phpWorker{t: t, socket: filepath.Join(dir, "socket")}
	testbed.Start(t, testbed.Command{
		Path:  "php",
		Args:  []string{"../clients/php/bin/corral-listen", "--addr", addr, "--state-directory", dir},
		Ready: "L1 is on",
	})
	testbed.Start(t, testbed.Command{
		Path:  "php",
		Args:  []string{"-d", "apc.enable_cli=1", "testdata/php_worker.php", worker.socket, addr, dir, fmt.Sprint(timeout.Seconds())},
		Ready: "ready",
	})
	return worker
}

func (w *phpWorker) run(command phpCommand) (reply phpReply) {
	w.t.Helper()
	conn, err := new(net.Dialer).DialContext(w.t.Context(), "unix", w.socket)
	if err != nil {
		w.t.Error(err)
		return reply
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if err = json.NewEncoder(conn).Encode(command); err == nil {
		err = json.NewDecoder(conn).Decode(&reply)
	}
	if err != nil {
		w.t.Errorf("PHP did not answer %q: %v", command.Do, err)
	}
	return reply
}

// fetch offers value as the loader's result, and returns the source and JSON of what PHP got.
func (w *phpWorker) fetch(key string, value any, tags ...string) string {
	w.t.Helper()
	reply := w.run(phpCommand{Do: "fetch", Key: []byte(key), Value: value, Tags: tags, Wait: 30})
	return reply.Source + " " + string(reply.Value)
}

// awaitCopy fetches until L1 answers with value. It fails if another value is still
// served after trustLimit.
func (w *phpWorker) awaitCopy(key, value string, tags ...string) {
	w.t.Helper()
	began := time.Now()
	testbed.Eventually(w.t, func() error {
		since := time.Since(began)
		got, want := w.fetch(key, value, tags...), fmt.Sprintf("l1 %q", value)
		if since > trustLimit && strings.HasPrefix(got, "l1 ") && got != want {
			w.t.Fatalf("PHP still has %s for %s after %v, want %s", got, key, since, want)
		}
		if got != want {
			return fmt.Errorf("PHP has %s for %s, want %s", got, key, want)
		}
		return nil
	})
}
