package server

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/peer"
)

// surplusLife is how long a connection past the cap stays open while it is idle.
const surplusLife = 2 * time.Second

// connections caps a server's connections. Past the cap it still accepts a quarter
// as many again, as surplus: those get a clear refusal for reads, and can carry
// the holds and fills of rebuilds that are under way. Beyond that it hangs up.
type connections struct {
	limit   int
	refused prometheus.Counter

	mu      sync.Mutex
	open    map[*connection]struct{}
	regular int
}

type connection struct {
	net.Conn
	all *connections
	// life ends when the connection is closed.
	life context.Context
	end  context.CancelFunc
	// surplus is written under all.mu.
	surplus atomic.Bool
	// calls is kept only while the connection is surplus.
	calls atomic.Int32
}

// remote lets a call find its connection, through the peer's address.
type remote struct {
	net.Addr
	connection *connection
}

func (c *connection) RemoteAddr() net.Addr { return remote{c.Conn.RemoteAddr(), c} }

func connectionOf(ctx context.Context) *connection {
	from, _ := peer.FromContext(ctx)
	return from.Addr.(remote).connection
}

type cappedListener struct {
	net.Listener
	all *connections
}

func (l cappedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if admitted := l.all.add(conn); admitted != nil {
			return admitted, nil
		}
		l.all.refused.Inc()
		_ = conn.Close()
	}
}

func (cs *connections) add(conn net.Conn) *connection {
	const fewestSurplus = 16
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.open)-cs.limit >= max(cs.limit/4, fewestSurplus) {
		return nil
	}
	c := &connection{Conn: conn, all: cs}
	c.life, c.end = context.WithCancel(context.Background())
	cs.open[c] = struct{}{}
	if cs.regular < cs.limit {
		cs.regular++
	} else {
		c.surplus.Store(true)
		time.AfterFunc(surplusLife, c.review)
	}
	return c
}

// promote reports whether the connection is within the cap, or has room there now.
func (c *connection) promote() bool {
	cs := c.all
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if _, open := cs.open[c]; open && c.surplus.Load() && cs.regular < cs.limit {
		cs.regular++
		c.surplus.Store(false)
	}
	return !c.surplus.Load()
}

func (c *connection) review() {
	switch {
	case c.promote():
	case c.calls.Load() > 0:
		time.AfterFunc(surplusLife, c.review)
	default:
		_ = c.Close()
	}
}

func (c *connection) Close() error {
	c.end()
	cs := c.all
	cs.mu.Lock()
	if _, open := cs.open[c]; open && !c.surplus.Load() {
		cs.regular--
	}
	delete(cs.open, c)
	cs.mu.Unlock()
	return c.Conn.Close()
}

func (cs *connections) count() float64 {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	return float64(len(cs.open))
}

// closeAll also ends connections in mid-handshake, for which grpc-go would wait.
func (cs *connections) closeAll() {
	cs.mu.Lock()
	open := make([]*connection, 0, len(cs.open))
	for c := range cs.open {
		open = append(open, c)
	}
	cs.mu.Unlock()
	for _, c := range open {
		_ = c.Close()
	}
}
