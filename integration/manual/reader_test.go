//go:build slow

package manual_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

// stepLimit is for a cold install or build on a loaded machine.
const stepLimit = 8 * time.Minute

var (
	address   = regexp.MustCompile(`\w+://[^/:\s]*`)
	processID = regexp.MustCompile(`process \d+`)
	ending    = regexp.MustCompile("Open the status page, <(.+?)>.* the row for `(.+?)`")
)

// reader does what a start says, in an empty directory. The paragraph before a
// block of code tells it, as it tells a person, what the block is:
//
//	sh      Commands; a server, if the paragraph says "leave it running".
//	text    What the last commands printed.
//	others  The file that the paragraph names last, or more of it after "to the end of".
type reader struct {
	t *testing.T
	// dir follows the commands' cd. bin is first on their PATH.
	dir, bin string
	// repository stands in for the published one. Its main branch is the working tree.
	repository string
	env        []string
	// replacements are pairs of what the page says and what is done instead.
	replacements []string
	ports        []string
}

func newReader(t *testing.T) *reader {
	t.Parallel()
	r := &reader{t: t, dir: testbed.TempDir(t), bin: testbed.TempDir(t), repository: testbed.TempDir(t)}
	tree, err := filepath.Abs(root)
	must(t, err)
	output(t, "sh", "-ec", `cd "$1"; git init -q -b main; git --work-tree="$2" add -A
		git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test`, "sh", r.repository, tree)
	// Composer and npm would ask GitHub's API for this URL, which git's insteadOf cannot redirect.
	r.replacements = []string{"https://" + module + ".git", "file://" + r.repository}
	for _, usual := range []string{"7420", "7421", "8000", "3000", "3001"} {
		_, free, _ := net.SplitHostPort(testbed.FreeAddr(t))
		r.replacements, r.ports = append(r.replacements, usual, free), append(r.ports, free)
	}
	r.env = append(slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "CORRAL_") }),
		"PATH="+r.bin+":"+os.Getenv("PATH"), "GIT_ALLOW_PROTOCOL=file", "no_proxy=127.0.0.1,"+os.Getenv("no_proxy"),
		r.adapt("CORRAL_LISTEN=127.0.0.1:7420"), r.adapt("CORRAL_ADDR=127.0.0.1:7420"), r.adapt("CORRAL_ADMIN_LISTEN=127.0.0.1:7421"))
	return r
}

func (r *reader) adapt(text string) string {
	return strings.NewReplacer(r.replacements...).Replace(text)
}

// install puts a program on the reader's PATH.
func (r *reader) install(name, path string) {
	path, err := filepath.Abs(path)
	must(r.t, err)
	if _, err := os.Stat(path); err != nil {
		r.t.Fatalf("%v; `make test-starts` installs it", err)
	}
	must(r.t, os.Symlink(path, filepath.Join(r.bin, name)))
}

func (r *reader) follow(page string) {
	rest := r.adapt(read(r.t, root+"/docs/"+page))
	var crowd, printed, expected string
	for at := fence.FindStringSubmatchIndex(rest); at != nil; at = fence.FindStringSubmatchIndex(rest) {
		paragraphs := strings.Split(strings.TrimSpace(rest[:at[0]]), "\n\n")
		told, language, code := paragraphs[len(paragraphs)-1], rest[at[2]:at[3]], rest[at[4]:at[5]]
		rest = rest[at[1]:]
		switch {
		case language == "sh" && strings.Contains(told, "leave it running"):
			r.serve(code)
		case language == "sh":
			crowd, printed = code, r.run(code)
		case language == "text":
			expected = code
			r.compare(printed, expected)
		default:
			r.save(told, code)
		}
	}
	end := ending.FindStringSubmatch(rest)
	if end == nil {
		r.t.Fatal("the start does not end on the status page")
	}
	r.seeOneRebuild(end[1], end[2])
	r.compare(r.run(crowd), expected)
	r.seeOneRebuild(end[1], end[2])
}

func (r *reader) save(told, code string) {
	names := codeSpan.FindAllStringSubmatch(told, -1)
	if names == nil {
		r.t.Fatalf("%q names no file", told)
	}
	path := filepath.Join(r.dir, names[len(names)-1][1])
	if strings.Contains(told, "to the end of") {
		code = read(r.t, path) + code
	}
	must(r.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(r.t, os.WriteFile(path, []byte(code), 0o600))
}

// start runs commands in a process group, which is killed when its stdin closes: at the
// end of the test, or when the test dies. PHP's workers and npx's children go with it.
func (r *reader) start(commands string, stdout *os.File) *exec.Cmd {
	for _, url := range address.FindAllString(commands, -1) {
		if url != "file://" && url != "http://127.0.0.1" {
			r.t.Fatalf("the start would contact %s", url)
		}
	}
	stderr := r.tempFile()
	shell := exec.Command("bash", "-euo", "pipefail", "-c", "exec 3<&0 </dev/null; { read -r _ <&3 || kill -9 0; } &\n"+commands)
	shell.Dir, shell.Env, shell.Stdout, shell.Stderr = r.dir, r.env, stdout, stderr
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdin, lifeline, err := os.Pipe()
	must(r.t, err)
	defer stdin.Close()
	shell.Stdin = stdin
	must(r.t, shell.Start())
	r.t.Cleanup(func() {
		lifeline.Close()
		_ = shell.Wait() // It was killed, or has been waited for.
		if r.t.Failed() {
			r.t.Logf("$ %s%s%s", commands, read(r.t, stdout.Name()), read(r.t, stderr.Name()))
		}
	})
	return shell
}

func (r *reader) run(commands string) string {
	stdout, dir, began := r.tempFile(), r.tempFile(), time.Now()
	shell := r.start(fmt.Sprintf("%sprintf %%s \"$PWD\" >%q\n", commands, dir.Name()), stdout)
	defer time.AfterFunc(stepLimit, func() { _ = shell.Process.Kill() }).Stop()
	if err := shell.Wait(); err != nil {
		r.t.Fatalf("%s: %v", commands, err)
	}
	r.t.Logf("%v: %.60q", time.Since(began).Round(time.Second/10), commands)
	r.dir = read(r.t, dir.Name())
	return read(r.t, stdout.Name())
}

// serve waits for the port that the commands name, or else for Corral's.
func (r *reader) serve(commands string) {
	r.start(commands, r.tempFile())
	named := slices.IndexFunc(r.ports, func(port string) bool { return strings.Contains(commands, port) })
	testbed.Eventually(r.t, func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:"+r.ports[max(named, 0)])
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (r *reader) tempFile() *os.File {
	file, err := os.CreateTemp(r.t.TempDir(), "")
	must(r.t, err)
	r.t.Cleanup(func() { file.Close() })
	return file
}

// compare ignores which process loaded the value.
func (r *reader) compare(printed, expected string) {
	plain := func(text string) string { return processID.ReplaceAllString(strings.TrimSpace(text), "process N") }
	if plain(printed) != plain(expected) {
		r.t.Fatalf("the crowd printed\n%s\nand the start shows\n%s", printed, expected)
	}
}

// seeOneRebuild reads what the status page draws.
func (r *reader) seeOneRebuild(page, key string) {
	testbed.Eventually(r.t, func() error {
		response, err := http.Get(page + "status.json")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		var status struct {
			Totals  struct{ Rebuilds int }
			HotKeys []struct {
				Key      string
				Rebuilds int
			} `json:"hot_keys"`
		}
		if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
			return err
		}
		ofKey, ofHandler := 0, 0
		for _, row := range status.HotKeys {
			if strings.Contains(row.Key, key) {
				ofKey += row.Rebuilds
			} else if strings.HasSuffix(row.Key, ":ledger") { // The Next.js start explains this row.
				ofHandler += row.Rebuilds
			}
		}
		if ofKey == 1 && status.Totals.Rebuilds == 1+ofHandler {
			return nil
		}
		return fmt.Errorf("the page shows %+v, not one rebuild of %s", status, key)
	})
}
