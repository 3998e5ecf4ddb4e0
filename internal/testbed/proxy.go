package testbed

import (
	"net"
	"sync"
	"time"
)

// proxyBacklog is how many reads of a connection may be delayed at once.
const proxyBacklog = 1024

// Direction selects traffic through a Proxy.
type Direction int

// The directions.
const (
	Requests Direction = 1 << iota
	Replies
	Both = Requests | Replies
)

// Proxy forwards TCP connections, with whatever faults it is told.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu        sync.Mutex
	target    string
	delays    [Replies + 1]time.Duration
	swallowed Direction
	refusing  bool
	links     map[*link]struct{}
}

// link is one forwarded connection.
type link struct {
	client, server net.Conn
	// gapped holds the directions that lost bytes. They stay silent, because TCP
	// never delivers what follows a gap.
	gapped Direction
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// NewProxy starts a proxy to a loopback address.
func NewProxy(tb TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", loopback+":0")
	must(tb, err)
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.forward(client) })
		}
	})
	tb.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.running.Wait()
	})
	return p
}

// Addr is where the proxy listens.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Retarget sends new connections elsewhere, as when a name moves.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Delay holds traffic back for that long, without slowing its rate.
func (p *Proxy) Delay(direction Direction, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, one := range []Direction{Requests, Replies} {
		if direction&one != 0 {
			p.delays[one] = delay
		}
	}
}

// Swallow drops traffic, and even the closing of connections, without a sign.
func (p *Proxy) Swallow(direction Direction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swallowed |= direction
}

// Cut closes the open connections; new ones are accepted.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Refuse is Cut, and closes new connections at once too.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Heal ends every fault, and closes the connections that lost traffic.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.delays[:])
	p.swallowed, p.refusing = 0, false
	for l := range p.links {
		if l.gapped != 0 {
			l.close()
			delete(p.links, l)
		}
	}
}

func (p *Proxy) forward(client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, patience)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	if p.refusing {
		l.close()
	}
	p.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { p.pump(l, Requests, client, server) })
	p.pump(l, Replies, server, client)
	pumps.Wait()
	l.close()
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// chunk is one read; one with no bytes is the end of the stream.
type chunk struct {
	bytes []byte
	due   time.Time
}

func (p *Proxy) pump(l *link, direction Direction, from, to net.Conn) {
	chunks := make(chan chunk, proxyBacklog)
	var writing sync.WaitGroup
	defer writing.Wait()
	defer close(chunks)
	writing.Go(func() {
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			if _, err := to.Write(c.bytes); err != nil || len(c.bytes) == 0 {
				_ = to.Close()
			}
		}
	})

	buffer := make([]byte, 64<<10)
	for {
		n, _ := from.Read(buffer)
		p.mu.Lock()
		l.gapped |= p.swallowed & direction
		passes, due := l.gapped&direction == 0, time.Now().Add(p.delays[direction])
		p.mu.Unlock()
		if passes {
			chunks <- chunk{bytes: append([]byte(nil), buffer[:n]...), due: due}
		}
		if n == 0 {
			return
		}
	}
}
