package main_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/corral-cache/corral/internal/testbed"
)

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile(t *testing.T, path string, content []byte) string {
	if err := errors.Join(os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
	return path
}

// identity is a key and a certificate for loopback that is its own authority, in one PEM file.
func identity() []byte {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "corral test"
	return slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: sure(x509.CreateCertificate(rand.Reader, template, template, public, private))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: sure(x509.MarshalPKCS8PrivateKey(private))}),
	)
}

func runCorral(t *testing.T, args ...string) error {
	command := exec.Command(testbed.CorralBinary(t), append(args, "--timeout", "30s")...)
	// The race detector would sleep for a second at each exit.
	command.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if said, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

func TestCertificatesAndTokensRotateWithoutARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, second := identity(), identity()
	live, tokens := writeFile(t, filepath.Join(dir, "live"), first), writeFile(t, filepath.Join(dir, "tokens"), []byte("old admin *"))
	srv := testbed.ServeUnready(t, "--tls-cert", live, "--tls-key", live, "--tls-client-ca", live, "--token-file", tokens, "--admin-tls")
	call := func(trusted, own []byte, token string) error {
		ca, cert := writeFile(t, filepath.Join(dir, "ca"), trusted), writeFile(t, filepath.Join(dir, "own"), own)
		return runCorral(t, "top", "--addr", srv.Addr(), "--tls-ca", ca, "--tls-client-cert", cert, "--tls-client-key", cert, "--token", token)
	}

	writeFile(t, live, first[:100])
	writeFile(t, tokens, nil)
	testbed.Eventually(t, func() error {
		if strings.Count(srv.Logs(), "cannot reload") < 3 {
			return errors.New(srv.Logs())
		}
		return call(first, first, "old")
	})

	writeFile(t, live, second)
	writeFile(t, tokens, []byte("new admin *"))
	replaced := time.Now()
	testbed.Eventually(t, func() error {
		if strings.Count(srv.Logs(), "msg=reloaded") < 3 {
			return errors.New(srv.Logs())
		}
		return nil
	})
	if took := time.Since(replaced); took > 3500*time.Millisecond {
		t.Errorf("files that are read every second were reloaded after %v", took)
	}
	if err := call(second, second, "new"); err != nil {
		t.Error(err)
	}
	if call(second, second, "old") == nil || call(second, first, "new") == nil {
		t.Error("the old token or the old authority still works")
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(second)
	sure(tls.Dial("tcp", srv.AdminAddr(), &tls.Config{RootCAs: roots})).Close()
}

func TestAUnixSocketOutlivesAKilledServerButIsNotStolenFromALiveOne(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(testbed.TempDir(t), "s")
	args := []string{"serve", "--listen", "unix:" + socket, "--admin-listen", "127.0.0.1:0"}
	srv := testbed.Start(t, testbed.Command{
		Path: testbed.CorralBinary(t), Args: args, Ready: "serving on unix:" + socket,
		Env: []string{"CORRAL_TOKEN=secret\r\n", "CORRAL_SOCKET_MODE=600\n", "CORRAL_MAX_CALLS=5\r\n", "CORRAL_EMBEDDED=true\n"},
	})
	srv.Restart()
	if code := testbed.Start(t, testbed.Command{Path: testbed.CorralBinary(t), Args: args}).Wait(); code != 1 {
		t.Errorf("a second server exited with %d", code)
	}
	if err := runCorral(t, "top", "--addr", "unix:"+socket, "--token", "secret"); err != nil || sure(os.Stat(socket)).Mode().Perm() != 0o600 {
		t.Errorf("%v, mode %v", err, sure(os.Stat(socket)).Mode())
	}
}

func TestSpansReachACollector(t *testing.T) {
	t.Parallel()
	var arrived atomic.Bool
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" && bytes.Contains(body, []byte("store.swap")) {
			arrived.Store(true)
		}
	}))
	t.Cleanup(collector.Close)
	srv := testbed.Serve(t, "--otlp-endpoint", collector.URL, "--trace-ratio", "1")
	if err := runCorral(t, "invalidate", "k", "--addr", srv.Addr()); err != nil {
		t.Fatal(err)
	}
	// A server sends its last spans before it exits.
	if code := srv.Terminate(); code != 0 || !arrived.Load() {
		t.Errorf("exit %d, and the span arrived: %v\n%s", code, arrived.Load(), srv.Logs())
	}
}

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

func repositoryFile(path string) string { return string(sure(os.ReadFile("../../" + path))) }

func TestTheDocsAndDeployFilesAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	help := string(sure(exec.Command(testbed.CorralBinary(t), "serve", "--help").Output()))
	operations := repositoryFile("docs/operations.md")
	if flags, listed := matches(`(?m)^ {2,6}(--[a-z-]+)`, help), matches("(?m)^\\| `(--[a-z-]+)` \\|", operations); !slices.Equal(flags, listed) {
		t.Errorf("flags: the server has\n%v\nand the docs\n%v", flags, listed)
	}
	for _, row := range regexp.MustCompile("(?m)^\\| `(--[a-z-]+)` \\| `(.+?)`").FindAllStringSubmatch(operations, -1) {
		if !strings.Contains(strings.ReplaceAll(help, `"`, ""), row[1]+"="+row[2]) {
			t.Errorf("the default of %s is not %s", row[1], row[2])
		}
	}
	manifest := repositoryFile("deploy/kubernetes.yaml")
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		if err := yaml.Unmarshal([]byte(document), new(map[string]any)); err != nil {
			t.Error(err)
		}
	}
	for _, variable := range matches(`(CORRAL_[A-Z_]+)`, manifest+repositoryFile("deploy/Dockerfile")+repositoryFile("deploy/systemd/corral.service")) {
		if !slices.Contains(matches(`\$(CORRAL_[A-Z_]+)`, help), variable) {
			t.Errorf("deploy/ sets %s, which no flag reads", variable)
		}
	}

	dir := t.TempDir()
	cert := writeFile(t, filepath.Join(dir, "cert"), identity())
	tokens := writeFile(t, filepath.Join(dir, "tokens"), []byte(matches("(?s)```text\n(.*?)```", repositoryFile("docs/access.md"))[0]))
	srv := testbed.Serve(t, "--tls-cert", cert, "--tls-key", cert, "--token-file", tokens, "--outbox", "mysql://"+testbed.FreeAddr(t)+"/away")
	err := runCorral(t, "drill", "--addr", srv.Addr(), "--tls-ca", cert, "--token", "oncall-3b7a9d6c2e", "--duration", "1s", "--callers", "2", "--keys", "2")
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.Get("http://" + srv.AdminAddr() + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	metrics := matches(`(?m)^# TYPE (corral_\w+)`, string(sure(io.ReadAll(response.Body)))+"# TYPE corral_shard_away, which has no series while all shards serve")
	if listed := matches("(?m)^\\| `(corral_\\w+)`", repositoryFile("docs/metrics.md")); !slices.Equal(metrics, listed) {
		t.Errorf("metrics: the server has\n%v\nand the docs\n%v", metrics, listed)
	}
	for _, name := range matches(`(corral_\w+)`, repositoryFile("deploy/alerts.yml")) {
		if !slices.Contains(metrics, strings.TrimSuffix(name, "_bucket")) {
			t.Errorf("an alert uses %s, which the server does not have", name)
		}
	}
}
