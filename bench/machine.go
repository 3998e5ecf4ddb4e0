package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

// machine describes where a run took place.
type machine struct {
	start           time.Time
	processor, load string
	software        []string
}

func watchMachine() *machine {
	m := &machine{start: time.Now(), processor: runtime.GOARCH, load: "unknown"}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := proc.CPUInfo(); len(cpus) > 0 && cpus[0].ModelName != "" {
			m.processor = cpus[0].ModelName
		}
		if load, err := proc.LoadAvg(); err == nil {
			m.load = fmt.Sprintf("%.2f", load.Load1)
		}
	}
	m.add("Go", runtime.Version())
	m.note("valkey-server", "--version")
	return m
}

// note adds the version that a program prints.
func (m *machine) note(program, flag string) {
	said, _ := exec.Command(program, flag).Output()
	m.add(filepath.Base(program), string(said))
}

// add adds the first version number in text.
func (m *machine) add(name, text string) {
	if item := strings.TrimSpace(name + " " + versionNumber.FindString(text)); !slices.Contains(m.software, item) {
		m.software = append(m.software, item)
	}
}

func (m *machine) String() string {
	return fmt.Sprintf("Measured on %s in %v, on %d cores (%s) that every process shared, over loopback.\nThe load average was %s at the start. %s.",
		m.start.UTC().Format(time.DateOnly), time.Since(m.start).Round(time.Second), runtime.NumCPU(), m.processor, m.load, strings.Join(m.software, ", "))
}

// cpuTime is the user and system time, in seconds, that processes have used between them.
func (b *bench) cpuTime(pids ...int) (seconds float64) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		b.must(err)
		stat, err := process.Stat()
		b.must(err)
		seconds += stat.CPUTime()
	}
	return seconds
}
