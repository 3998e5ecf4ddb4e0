package conformance

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// drivers returns the command of each client's driver, built against the clients in tree.
func drivers(tb testbed.TB, tree string) map[string][]string {
	here, err := filepath.Abs("drivers")
	if err != nil {
		tb.Fatalf("%v", err)
	}
	goDriver := filepath.Join(testbed.TempDir(tb), "driver")
	features := "go/today.go"
	if tree != ".." {
		features = "go/first_release.go"
	}
	build := exec.Command("go", "build", "-o", goDriver, filepath.Join(here, "go/main.go"), filepath.Join(here, features))
	build.Dir = tree
	if said, err := build.CombinedOutput(); err != nil {
		tb.Fatalf("build the Go driver: %v\n%s", err, said)
	}
	commands := map[string][]string{
		"go": {goDriver},
		"php": {
			"php", "-d", "apc.enable_cli=1", "-d", "display_errors=stdout", "-d", "error_reporting=-1",
			filepath.Join(here, "php/main.php"), filepath.Join(tree, "clients/php/autoload.php"),
		},
	}
	// The first release has no Node client. `make node` builds today's.
	if _, err := os.Stat(filepath.Join(tree, "package.json")); err == nil {
		commands["node"] = []string{cmp.Or(os.Getenv("CORRAL_NODE"), "node"), filepath.Join(here, "node/main.mjs")}
	}
	return commands
}

type command map[string]any

type event struct {
	Event   string            `json:"event"`
	Keys    []string          `json:"keys"`
	Results map[string]result `json:"results"`
	Direct  int               `json:"direct"`
	Error   string            `json:"error"`
	Message string            `json:"message"`
}

// has reports whether any of the keys comes from one of the sources, which may also be "server": a hit that is not direct.
func (e event) has(keys []string, sources string) bool {
	if sources == "server" {
		return e.Direct == 0 && e.has(keys, "hit")
	}
	return slices.ContainsFunc(keys, func(key string) bool { return e.Results[key].isFrom(sources) })
}

type result struct {
	Value  json.RawMessage `json:"value"`
	Source string          `json:"source"`
	Stored bool            `json:"stored"`
	Tags   []string        `json:"tags"`
}

// isFrom takes one source, or several as "l1|hit".
func (r result) isFrom(sources string) bool {
	return slices.Contains(strings.Split(sources, "|"), r.Source)
}

func (r result) String() string { return fmt.Sprintf("%.40s from %s", r.Value, r.Source) }

// A client is a driver's process.
type client struct {
	input io.WriteCloser
	kill  func()
	// lines is closed when the driver's output ends.
	lines chan event
	// said has the events that were read and that no step has taken yet. A
	// background refresh may say "loading" before or after its fetch says "done".
	said []event
}

func (p *play) start() *client {
	cmd := exec.Command(p.driver[0], p.driver[1:]...)
	// The driver leads a group, so that its helpers, such as an L1 listener, die with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	log, err := os.Create(filepath.Join(testbed.TempDir(p.tb), "log"))
	p.must(err)
	defer log.Close()
	cmd.Stderr = log
	input, err := cmd.StdinPipe()
	p.must(err)
	output, err := cmd.StdoutPipe()
	p.must(err)
	p.must(cmd.Start())

	c := &client{input: input, lines: make(chan event)}
	go c.read(output)
	c.kill = sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		for e := range c.lines {
			c.said = append(c.said, e)
		}
		_ = cmd.Wait()
	})
	name := p.actor
	p.tb.Cleanup(func() {
		c.kill()
		if logged, _ := os.ReadFile(log.Name()); p.tb.Failed() && len(logged) > 0 {
			p.tb.Logf("%s logged:\n%.2000s", name, logged)
		}
	})
	return c
}

func (c *client) read(output io.Reader) {
	defer close(c.lines)
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 1<<20)
	for lines.Scan() {
		var e event
		if err := json.Unmarshal(lines.Bytes(), &e); err != nil {
			e = event{Event: "not JSON", Message: lines.Text()}
		}
		c.lines <- e
	}
}

// hear reads the driver's next line, and reports false if none comes in time.
func (c *client) hear(within time.Duration) bool {
	select {
	case e, open := <-c.lines:
		if open {
			c.said = append(c.said, e)
		}
		return open
	case <-time.After(within):
		return false
	}
}

// finish ends the driver's input, and returns what no step has taken.
func (c *client) finish() []event {
	_ = c.input.Close()
	for open := true; open; {
		open = c.hear(patience)
	}
	return c.said
}

func (p *play) send(c *client, line command) {
	p.must(json.NewEncoder(c.input).Encode(line))
}

// expect takes the driver's next event of one kind.
func (p *play) expect(c *client, kind string) event {
	for {
		if i := slices.IndexFunc(c.said, func(e event) bool { return e.Event == kind }); i >= 0 {
			e := c.said[i]
			c.said = slices.Delete(c.said, i, i+1)
			return e
		}
		if !c.hear(patience) {
			p.fail("the driver did not say %q; it said %v", kind, c.said)
		}
	}
}
