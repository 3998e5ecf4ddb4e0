// Package fpm runs PHP-FPM and sends it requests.
package fpm

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

const configFormat = `[global]
error_log = %[1]s/log
[bench]
listen = %[1]s/socket
listen.backlog = 4096
pm = static
pm.max_children = %[2]d
`

// FastCGI's record types.
const (
	beginRequest = 1
	endRequest   = 3
	params       = 4
	stdin        = 5
	stdout       = 6
	stderr       = 7
)

// Pool is a PHP-FPM master with a fixed number of workers, opcache, and the
// machine's extensions.
type Pool struct{ socket string }

// Start starts the PHP-FPM that belongs to the php on PATH.
func Start(tb testbed.TB, workers int) *Pool {
	version, err := exec.Command("php", "-r", "echo PHP_MAJOR_VERSION, '.', PHP_MINOR_VERSION;").Output()
	dir := testbed.TempDir(tb)
	config := filepath.Join(dir, "fpm.conf")
	if err == nil {
		err = os.WriteFile(config, fmt.Appendf(nil, configFormat, dir, workers), 0o600)
	}
	if err != nil {
		tb.Fatalf("starting PHP-FPM: %v", err)
	}
	// A master that is killed leaves its workers behind. So it is the shell that
	// gets killed, and the master then gets SIGTERM.
	testbed.Start(tb, testbed.Command{
		Path: "sh",
		Args: []string{
			"-c", `setpriv --pdeathsig TERM "$@" & wait`, "sh", "/usr/sbin/php-fpm" + string(version),
			"--nodaemonize", "--force-stderr", "--allow-to-run-as-root", "--fpm-config", config,
			"-d", "opcache.enable=1", "-d", "opcache.validate_timestamps=0", "-d", "opcache.file_update_protection=0",
		},
		Ready: "ready to handle connections",
	})
	return &Pool{filepath.Join(dir, "socket")}
}

// Get runs a script and returns what it printed. A PHP error is an error.
func (p *Pool) Get(script string, query url.Values) ([]byte, error) {
	conn, err := net.Dial("unix", p.socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))

	var variables []byte
	for name, value := range map[string]string{"REQUEST_METHOD": "GET", "SCRIPT_FILENAME": script, "QUERY_STRING": query.Encode()} {
		variables = binary.BigEndian.AppendUint32(variables, uint32(len(name))|1<<31)
		variables = binary.BigEndian.AppendUint32(variables, uint32(len(value))|1<<31)
		variables = append(append(variables, name...), value...)
	}
	request := record(nil, beginRequest, []byte{0, 1, 0, 0, 0, 0, 0, 0})
	if _, err := conn.Write(record(record(record(request, params, variables), params, nil), stdin, nil)); err != nil {
		return nil, err
	}
	return readResponse(bufio.NewReader(conn))
}

func record(to []byte, kind byte, content []byte) []byte {
	to = binary.BigEndian.AppendUint16(append(to, 1, kind, 0, 1), uint16(len(content)))
	return append(append(to, 0, 0), content...)
}

func readResponse(from io.Reader) ([]byte, error) {
	streams := map[byte][]byte{}
	for head := [8]byte{}; head[1] != endRequest; {
		if _, err := io.ReadFull(from, head[:]); err != nil {
			return nil, err
		}
		length := int(binary.BigEndian.Uint16(head[4:]))
		content := make([]byte, length+int(head[6]))
		if _, err := io.ReadFull(from, content); err != nil {
			return nil, err
		}
		streams[head[1]] = append(streams[head[1]], content[:length]...)
	}
	headers, body, _ := bytes.Cut(streams[stdout], []byte("\r\n\r\n"))
	if bytes.HasPrefix(headers, []byte("Status:")) {
		return nil, fmt.Errorf("PHP answered %q: %s", headers, streams[stderr])
	}
	return body, nil
}
