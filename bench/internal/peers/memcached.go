package peers

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
)

// memcachedConnections is the size of an instance's connection pool.
const memcachedConnections = 16

// memcached uses the meta protocol's leases. On a miss, N makes a stub whose
// maker wins the rebuild; R gives one caller the rebuild once only the stale time
// is left; and the set carries the CAS value, so that a delete refuses it.
type memcached struct {
	config     Config
	idle       chan *bufio.ReadWriter
	opened     []net.Conn
	refreshing sync.WaitGroup
}

// metaReply is a status with its flags, by letter, and its data.
type metaReply struct {
	flags map[byte]string
	data  []byte
}

func openMemcached(config Config) (Cache, error) {
	m := &memcached{config: config, idle: make(chan *bufio.ReadWriter, memcachedConnections)}
	for range memcachedConnections {
		conn, err := net.Dial("tcp", config.Memcached)
		if err != nil {
			m.Close()
			return nil, err
		}
		m.opened = append(m.opened, conn)
		m.idle <- bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	}
	return m, nil
}

func (m *memcached) Fetch(ctx context.Context, key string, load Loader) ([]byte, error) {
	for {
		// R wins when fewer whole seconds are left than it names.
		reply, err := m.call("mg %s v c N%.0f R%.0f", key, m.config.LockTime.Seconds(), m.config.Stale.Seconds()+1)
		if err != nil {
			return nil, err
		}
		_, won := reply.flags['W']
		switch {
		case len(reply.data) > 0:
			if won {
				m.refreshing.Go(func() { _, _ = m.rebuild(context.WithoutCancel(ctx), key, reply.flags['c'], load) })
			}
			return reply.data, nil
		case won:
			return m.rebuild(ctx, key, reply.flags['c'], load)
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (m *memcached) rebuild(ctx context.Context, key, cas string, load Loader) ([]byte, error) {
	value, err := load(ctx)
	if err != nil {
		_, released := m.call("md %s C%s", key, cas)
		return nil, errors.Join(err, released)
	}
	_, err = m.call("ms %s %d C%s T%.0f\r\n%s", key, len(value), cas, (m.config.TTL + m.config.Stale).Seconds(), value)
	return value, err
}

func (m *memcached) Invalidate(_ context.Context, key string) error {
	_, err := m.call("md %s", key)
	return err
}

func (m *memcached) call(format string, args ...any) (metaReply, error) {
	conn := <-m.idle
	defer func() { m.idle <- conn }()
	_, _ = fmt.Fprintf(conn, format+"\r\n", args...) // Flush reports the error.
	if err := conn.Flush(); err != nil {
		return metaReply{}, err
	}
	line, err := conn.ReadString('\n')
	if err != nil {
		return metaReply{}, err
	}
	status, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	words, reply := strings.Fields(rest), metaReply{flags: map[byte]string{}}
	for _, word := range words {
		reply.flags[word[0]] = word[1:]
	}
	switch {
	case status == "VA" && len(words) > 0:
		size, _ := strconv.ParseUint(words[0], 10, 20)
		reply.data = make([]byte, size+2)
		_, err = io.ReadFull(conn, reply.data)
		reply.data = reply.data[:size]
	case status != "HD" && status != "EX" && status != "NF":
		err = fmt.Errorf("memcached answered %q", line)
	}
	return reply, err
}

func (m *memcached) Close() {
	m.refreshing.Wait()
	for _, conn := range m.opened {
		_ = conn.Close()
	}
}
