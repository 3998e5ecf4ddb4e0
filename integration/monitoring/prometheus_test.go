//go:build slow

package monitoring_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// prometheus is the address of a real Prometheus.
type prometheus string

// sample is one series of a query's answer.
type sample struct {
	Metric map[string]string
	// Value has the time, and the value as a string.
	Value [2]any
}

// scrape starts a Prometheus that scrapes the servers, and gives each series the labels, as service discovery would.
func scrape(t *testing.T, servers []*testbed.Server, labels map[string]string, honorLabels bool) prometheus {
	program, err := exec.LookPath("prometheus")
	if err != nil {
		program = "../../.tools/bin/prometheus"
	}
	var targets []string
	for _, server := range servers {
		targets = append(targets, server.AdminAddr())
	}
	// JSON is YAML too.
	config := succeed(json.Marshal(map[string]any{"scrape_configs": []any{map[string]any{
		"job_name": "corral", "scrape_interval": "1s", "honor_labels": honorLabels,
		"static_configs": []any{map[string]any{"targets": targets, "labels": labels}},
	}}}))
	dir, addr := testbed.TempDir(t), testbed.FreeAddr(t)
	if err := os.WriteFile(filepath.Join(dir, "config.yml"), config, 0o600); err != nil {
		t.Fatal(err)
	}
	testbed.Start(t, testbed.Command{
		Path:  program,
		Args:  []string{"--config.file", filepath.Join(dir, "config.yml"), "--storage.tsdb.path", dir, "--web.listen-address", addr},
		Ready: "ready to receive web requests",
	})
	return prometheus(addr)
}

// query evaluates an expression now. Prometheus must accept it.
func (p prometheus) query(t *testing.T, expression string) []sample {
	t.Helper()
	response, err := (&http.Client{Timeout: time.Minute}).PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {expression}})
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []sample }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		t.Fatalf("%s: %v %s", expression, err, answer.Error)
	}
	return answer.Data.Result
}

// await waits until an expression gives a number, and returns its answer.
func (p prometheus) await(t *testing.T, expression string) (samples []sample) {
	t.Helper()
	testbed.Eventually(t, func() error {
		samples = p.query(t, expression)
		for _, sample := range samples {
			if sample.Value[1] != "NaN" {
				return nil
			}
		}
		return fmt.Errorf("%s gives no number: %v", expression, samples)
	})
	return samples
}

func succeed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
