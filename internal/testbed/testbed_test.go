package testbed_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// TestMain doubles as a program that starts Valkey and then waits to be killed.
func TestMain(m *testing.M) {
	if os.Getenv("TESTBED_VICTIM") == "" {
		os.Exit(m.Run())
	}
	fmt.Println(testbed.Run(func(tb testbed.TB) {
		node := testbed.Standalone(tb).Nodes[0]
		fmt.Println(node.Addr(), testbed.TempDir(tb), "started")
		node.Freeze()
		time.Sleep(time.Minute)
	}))
}

func gone(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func TestNothingOutlivesAKilledProgram(t *testing.T) {
	victim := testbed.Start(t, testbed.Command{Path: os.Args[0], Env: []string{"TESTBED_VICTIM=1"}, Ready: "started"})
	victim.Kill()
	said := strings.Fields(victim.Logs())
	testbed.Eventually(t, func() error {
		if _, err := os.Stat(said[1]); err == nil {
			return errors.New("the directory is still there")
		}
		return gone(said[0])
	})
}

func TestRunCleansUpAndReturnsTheFailure(t *testing.T) {
	var node *testbed.Node
	err := testbed.Run(func(tb testbed.TB) {
		node = testbed.Standalone(tb).Nodes[0]
		node.Do("NO-SUCH-COMMAND")
		t.Error("the body went on after a failure")
	})
	if err == nil || !strings.Contains(err.Error(), "unknown command") || node.Running() {
		t.Fatalf("got %v; still running: %v", err, node.Running())
	}
}

func TestProxyFaults(t *testing.T) {
	node := testbed.Standalone(t).Nodes[0]
	proxy := testbed.NewProxy(t, node.Addr())
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", proxy.Addr())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	expect := func(conn net.Conn, wait time.Duration, want string) {
		t.Helper()
		_ = conn.SetDeadline(time.Now().Add(wait))
		_, _ = io.WriteString(conn, "INCR n\r\n")
		got := "an answer"
		if _, err := conn.Read(make([]byte, 64)); errors.Is(err, os.ErrDeadlineExceeded) {
			got = "silence"
		} else if err != nil {
			got = "a close"
		}
		if got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	const short, long = 100 * time.Millisecond, time.Minute

	conn := dial()
	proxy.Delay(testbed.Both, short)
	began := time.Now()
	expect(conn, long, "an answer")
	if took := time.Since(began); took < 2*short {
		t.Fatalf("a delayed answer took only %v", took)
	}
	proxy.Heal()

	proxy.Swallow(testbed.Replies)
	expect(conn, short, "silence")
	testbed.Eventually(t, func() error {
		if node.Text("GET", "n") != "2" {
			return errors.New("the request did not pass")
		}
		return nil
	})
	proxy.Heal()
	expect(conn, long, "a close")

	conn = dial()
	expect(conn, long, "an answer")
	proxy.Refuse()
	expect(conn, long, "a close")
	expect(dial(), long, "a close")
	proxy.Heal()
	expect(dial(), long, "an answer")
}

func TestServerStopsAndReturnsOnItsAddresses(t *testing.T) {
	valkey := testbed.Standalone(t)
	server := testbed.Serve(t, "--valkey", valkey.URL())
	if code := server.Terminate(); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	server.Restart()
	server.AwaitReady()
	if line := "serving on " + server.Addr() + ", admin on " + server.AdminAddr(); strings.Count(server.Logs(), line) != 2 {
		t.Fatalf("%q is not printed twice", line)
	}
}
