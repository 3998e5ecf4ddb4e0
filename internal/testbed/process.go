package testbed

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// maxLog is how much of a process's output is kept, at least.
	maxLog = 4 << 20
	// shownLog is how much of it a failed test shows.
	shownLog = 2 << 10
)

// Command describes a process.
type Command struct {
	Path string
	Args []string
	// Env is added to this process's environment, less its CORRAL_ variables.
	Env []string
	// Ready is text that the process prints once it serves; empty waits for none.
	Ready string

	attributes *syscall.SysProcAttr
}

// Process is a child process that can be stopped and started again.
type Process struct {
	tb      TB
	command Command
	output  output

	mu  sync.Mutex
	run *run
}

// run is one life of a Process.
type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a process and waits until it is ready.
func Start(tb TB, command Command) *Process {
	tb.Helper()
	p := &Process{tb: tb, command: command}
	tb.Cleanup(func() {
		p.Kill()
		if logs := p.Logs(); tb.Failed() {
			tb.Logf("%s %s printed:\n%s", filepath.Base(command.Path), command.Args, logs[max(len(logs)-shownLog, 0):])
		}
	})
	p.Restart()
	return p
}

// Restart kills the process if it runs, starts it with the same arguments, and
// waits until it is ready.
func (p *Process) Restart() {
	p.tb.Helper()
	p.Kill()
	cmd := exec.Command(p.command.Path, p.command.Args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "CORRAL_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, p.command.Env...)
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay, cmd.SysProcAttr = time.Second, p.command.attributes
	ready := p.output.await(p.command.Ready)
	must(p.tb, cmd.Start())

	current := &run{cmd: cmd, exited: make(chan struct{})}
	dismiss, err := afterExit(`kill -9 "$1"`, strconv.Itoa(cmd.Process.Pid))
	go func() {
		_ = cmd.Wait() // Wait reports the exit code.
		dismiss()
		close(current.exited)
	}()
	p.mu.Lock()
	p.run = current
	p.mu.Unlock()
	must(p.tb, err)

	select {
	case <-ready:
	case <-current.exited:
		select {
		case <-ready:
		default:
			p.tb.Fatalf("%s ended before it was ready: %v", p.command.Path, cmd.ProcessState)
		}
	case <-time.After(patience):
		p.tb.Fatalf("%s did not print %q within %v", p.command.Path, p.command.Ready, patience)
	}
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// PID is the id of the newest process.
func (p *Process) PID() int { return p.current().cmd.Process.Pid }

// Running reports whether the process has yet to end; a frozen one runs.
func (p *Process) Running() bool {
	select {
	case <-p.current().exited:
		return false
	default:
		return true
	}
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) {
	_ = p.current().cmd.Process.Signal(signal)
}

// Freeze stops the process with SIGSTOP: its connections stay open and silent.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw continues a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	if current := p.current(); current != nil {
		p.Signal(syscall.SIGKILL)
		<-current.exited
	}
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Process) Terminate() int {
	p.tb.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code once the process has ended; it is -1 after a fatal signal.
func (p *Process) Wait() int {
	p.tb.Helper()
	current := p.current()
	select {
	case <-current.exited:
	case <-time.After(patience):
		p.tb.Fatalf("%s did not end within %v", p.command.Path, patience)
	}
	return current.cmd.ProcessState.ExitCode()
}

// Logs is what the process has printed on either stream, in all its lives.
func (p *Process) Logs() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return string(p.output.text)
}

type output struct {
	mu   sync.Mutex
	text []byte
	// found is closed when wanted appears in text[from:].
	found  chan struct{}
	wanted []byte
	from   int
}

func (o *output) await(wanted string) <-chan struct{} {
	found := make(chan struct{})
	o.mu.Lock()
	o.found, o.wanted, o.from = found, []byte(wanted), len(o.text)
	o.mu.Unlock()
	_, _ = o.Write(nil)
	return found
}

func (o *output) Write(more []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, more...)
	if o.found != nil && bytes.Contains(o.text[o.from:], o.wanted) {
		close(o.found)
		o.found = nil
	}
	if excess := len(o.text) - maxLog; excess > maxLog {
		o.text, o.from = bytes.Clone(o.text[excess:]), max(o.from-excess, 0)
	}
	return len(more), nil
}

// lifeline is a pipe that nothing is written to. Reading it ends when this
// process does, however that happens.
var lifeline struct {
	once        sync.Once
	read, write *os.File
	err         error
}

// afterExit has a shell run script, with argument as $1, when this process ends.
func afterExit(script, argument string) (dismiss func(), err error) {
	lifeline.once.Do(func() { lifeline.read, lifeline.write, lifeline.err = os.Pipe() })
	if lifeline.err != nil {
		return func() {}, lifeline.err
	}
	shell := exec.Command("sh", "-c", "trap '' HUP INT TERM; read -r _; "+script, "sh", argument)
	shell.Stdin = lifeline.read
	if err := shell.Start(); err != nil {
		return func() {}, fmt.Errorf("start a shell to clean up: %w", err)
	}
	return func() {
		_ = shell.Process.Kill()
		_ = shell.Wait()
	}, nil
}
