package conformance

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/testbed"
)

const (
	// patience bounds every wait for an event. Only a failing scenario waits this long.
	patience = 15 * time.Second
	// notFound is the value that stands for "the origin has nothing under this key".
	notFound = "(none)"
	// elsewhere ends the name of a scenario's second namespace.
	elsewhere = "-elsewhere"
)

// A deployment is what scenarios share: a Valkey, and a server on it.
type deployment struct {
	valkey *testbed.Valkey
	server *testbed.Server
	serve  func(tb testbed.TB, flags ...string) *testbed.Server
}

func deploy(tb testbed.TB, serve func(testbed.TB, ...string) *testbed.Server) *deployment {
	valkey := testbed.Standalone(tb)
	return &deployment{valkey: valkey, server: serve(tb, "--valkey", valkey.URL()), serve: serve}
}

// A play is one run of a scenario against one kind of client, in a namespace of its own.
type play struct {
	tb        testbed.TB
	ctx       context.Context
	namespace string
	cast
	valkey *testbed.Valkey

	cache corralv1.CacheServiceClient
	admin corralv1.AdminServiceClient
	// proxies has what a scenario can break: "network", between the clients and their
	// server; "store", between that server and Valkey; "spare", before a second server; and
	// "valkey", between direct readers and Valkey.
	proxies map[string]*testbed.Proxy
	// broken says that a link which direct reads need is down.
	broken bool

	clients map[string]*client
	other   other

	// step is the step being played. Its options are removed as they are read.
	step
}

func (d *deployment) play(tb testbed.TB, s scenario, c cast) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*patience)
	defer cancel()
	p := &play{
		tb: tb, ctx: ctx, namespace: rand.Text(), cast: c, valkey: d.valkey,
		proxies: map[string]*testbed.Proxy{}, clients: map[string]*client{},
		other: other{leases: map[string]string{}, waits: map[string]chan acquired{}},
	}
	server := d.server
	if s.has(func(s step) bool { return s.actor == "store" }) {
		p.proxies["spare"] = testbed.NewProxy(tb, d.server.Addr())
		p.proxies["store"] = testbed.NewProxy(tb, d.valkey.Nodes[0].Addr())
		server = d.serve(tb, "--valkey", d.valkey.URLVia(p.proxies["store"].Addr()))
	} else if first := s.steps[0]; first.verb == "starts" {
		server = d.serve(tb, "--valkey", d.valkey.URL(), "--max-value", first.options["max-value"])
	} else if first.verb == "overflows" {
		p.proxies["spare"] = testbed.NewProxy(tb, d.server.Addr())
		server = d.serve(tb, "--valkey", d.valkey.URL(), "--max-waiters", "1")
	}
	p.proxies["network"] = testbed.NewProxy(tb, server.Addr())
	if (c.direct || s.readsDirectly()) && !s.needsCluster() {
		p.proxies["valkey"] = testbed.NewProxy(tb, d.valkey.Nodes[0].Addr())
	}
	p.cache, p.admin = p.dial(d.server.Addr())

	for _, p.step = range s.steps {
		p.options = maps.Clone(p.options)
		if p.namespace = strings.TrimSuffix(p.namespace, elsewhere); p.flag("elsewhere") {
			p.namespace += elsewhere
		}
		p.perform()
		if len(p.options) > 0 {
			p.fail("this step takes no option %v", p.options)
		}
	}
	p.where = "after " + p.where
	for name, c := range p.clients {
		if left := c.finish(); len(left) > 0 {
			p.fail("no step expects that %s said %v", name, left)
		}
	}
}

func (p *play) dial(address string) (corralv1.CacheServiceClient, corralv1.AdminServiceClient) {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	p.must(err)
	p.tb.Cleanup(func() { _ = conn.Close() })
	return corralv1.NewCacheServiceClient(conn), corralv1.NewAdminServiceClient(conn)
}

func (p *play) perform() {
	verbs := clientVerbs
	switch p.actor {
	case "other":
		verbs = otherVerbs
	case "server":
		verbs = serverVerbs
	case "network", "store", "spare", "valkey":
		verbs = faultVerbs
	}
	perform, known := verbs[p.verb]
	if !known {
		p.fail("%s has no such verb", p.actor)
	}
	perform(p)
}

var faultVerbs = map[string]func(*play){
	"refuses": func(p *play) { p.fault(true, (*testbed.Proxy).Refuse) },
	"stalls":  func(p *play) { p.fault(true, func(link *testbed.Proxy) { link.Swallow(testbed.Both) }) },
	"mutes":   func(p *play) { p.fault(true, func(link *testbed.Proxy) { link.Swallow(testbed.Replies) }) },
	"cuts":    func(p *play) { p.fault(false, (*testbed.Proxy).Cut) },
	"heals":   func(p *play) { p.fault(false, (*testbed.Proxy).Heal) },
}

// fault acts on the step's link. In a scenario that knows nothing of direct reads, a client that
// loses its network or its store loses its own way to Valkey too, so the story stays the same.
func (p *play) fault(lasts bool, act func(*testbed.Proxy)) {
	if p.proxies[p.actor] == nil {
		p.fail("this scenario has no such link")
	}
	if act(p.proxies[p.actor]); p.actor != "spare" {
		if p.broken = lasts; p.direct {
			act(p.proxies["valkey"])
		}
	}
}

func (p *play) fail(format string, args ...any) {
	p.tb.Fatalf("%s\n\t%.1000s", p.where, fmt.Sprintf(format, args...))
}

func (p *play) must(err error) {
	if err != nil {
		p.fail("%v", err)
	}
}

// eventually polls until check returns nil.
func (p *play) eventually(check func() error) {
	for end := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(end) {
			p.must(err)
			return
		}
	}
}

func (p *play) key() string {
	if len(p.keys) != 1 {
		p.fail("this step takes one key")
	}
	return p.keys[0]
}

func (p *play) option(name, otherwise string) string {
	argument, given := p.options[name]
	if !given {
		return otherwise
	}
	delete(p.options, name)
	return argument
}

func (p *play) flag(name string) bool { return p.option(name, "absent") == "" }

func (p *play) words(name string) []string { return strings.Fields(p.option(name, "")) }

func (p *play) duration(name string, otherwise time.Duration) time.Duration {
	d, err := time.ParseDuration(p.option(name, otherwise.String()))
	p.must(err)
	return d
}

func (p *play) millis(name string, otherwise time.Duration) uint64 {
	return uint64(p.duration(name, otherwise).Milliseconds())
}

func (p *play) number(name string, otherwise int) int {
	n, err := strconv.Atoi(p.option(name, strconv.Itoa(otherwise)))
	p.must(err)
	return n
}

func (p *play) size(text string) int {
	size, err := humanize.ParseBytes(text)
	p.must(err)
	return int(size)
}

// tags reads a list in which "t*3" stands for t1, t2 and t3.
func (p *play) tags(name string) []string {
	tags := []string{}
	for _, word := range p.words(name) {
		prefix, count, repeated := strings.Cut(word, "*")
		if !repeated {
			tags = append(tags, word)
			continue
		}
		for i := range p.size(count) {
			tags = append(tags, prefix+strconv.Itoa(i+1))
		}
	}
	return tags
}

// encoded is a key's value as JSON: a number for digits, a string of that size
// for "4KiB", nil for notFound, and otherwise the word as a string.
func (p *play) encoded(key string) json.RawMessage {
	word := p.values[key]
	if _, err := strconv.Atoi(word); err == nil {
		return json.RawMessage(word)
	}
	if strings.HasSuffix(word, "KiB") {
		word = strings.Repeat("x", p.size(word))
	}
	if word == notFound {
		return nil
	}
	return json.RawMessage(`"` + word + `"`)
}
