package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/corral-cache/corral/internal/testbed"
)

var clientVerbs = map[string]func(*play){
	"connects":    (*play).connects,
	"fetches":     (*play).fetches,
	"reads":       func(p *play) { p.send(p.client(), p.read("get")) },
	"refetches":   (*play).refetches,
	"waits":       (*play).waits,
	"loads":       (*play).loads,
	"returns":     (*play).returns,
	"throws":      func(p *play) { p.send(p.client(), loaded(command{"error": p.option("saying", "the origin is down")})) },
	"gets":        (*play).gets,
	"fails":       func(p *play) { p.ends(p.option("with", "an error that the step names")) },
	"puts":        func(p *play) { p.writes(command{"op": "put", "values": p.found()}) },
	"increments":  func(p *play) { p.writes(command{"op": "increment"}) },
	"invalidates": func(p *play) { p.writes(command{"op": "invalidate", "tags": p.tags("tag"), "soft": p.flag("soft")}) },
	"finishes":    func(p *play) { p.ends(p.option("failing", "")) },
	"dies":        func(p *play) { p.client().kill() },
}

// client is the step's actor. One that has no "connects" step gets the defaults.
func (p *play) client() *client {
	if p.clients[p.actor] == nil {
		options := p.options
		p.options = nil
		p.connects()
		p.options = options
	}
	return p.clients[p.actor]
}

func (p *play) connects() {
	namespace := strings.TrimSuffix(p.namespace, elsewhere)
	addresses, pool, l1 := p.proxies["network"].Addr(), "", time.Duration(0)
	if spare := p.proxies["spare"]; spare != nil && p.flag("spare-server") {
		addresses += "," + spare.Addr()
	}
	limit := p.number("pool", 0)
	if limit > 0 {
		pool = "origin"
	}
	if p.flag("l1") {
		l1 = time.Hour
	}
	c, url := p.start(), p.valkeyURL()
	p.clients[p.actor] = c
	p.send(c, command{
		"op": "connect", "addresses": addresses, "namespace": namespace, "directory": testbed.TempDir(p.tb),
		"timeout_ms": p.millis("timeout", patience/2), "ttl_ms": p.millis("ttl", time.Hour),
		"stale_ms": p.millis("stale", 0), "stale_if_error_ms": p.millis("stale-if-error", 0), "beta": p.number("beta", 0),
		"l1_ms": l1.Milliseconds(), "compress": p.flag("compress"),
		"pool": pool, "pool_limit": limit, "max_waiters": p.number("max-waiters", 0), "valkey": url,
	})
	if p.ends(""); url != "" && !p.broken {
		p.awaitDirectReads(c, namespace)
	}
}

func (p *play) fetches() {
	time.Sleep(p.duration("after", 0)) // A server tells which wait is the younger by the millisecond.
	p.send(p.client(), p.fetch())
}

// fetch's default wait outlasts the runner's patience, so a client that waits when it should not fails.
func (p *play) fetch() command {
	line := p.read("fetch")
	maps.Copy(line, command{
		"wait_ms": p.millis("wait", 2*patience), "require_fresh": p.flag("require-fresh"),
		"fallback": p.option("fallback", ""), "end_with_parts": p.flag("end-with-parts"),
	})
	return line
}

// read has the fields that a fetch and a get share.
func (p *play) read(op string) command {
	line := command{"op": op, "keys": p.keys, "many": p.batched || len(p.keys) > 1, "nested": p.flag("nested"), "apart": p.flag("apart"), "namespace": ""}
	if strings.HasSuffix(p.namespace, elsewhere) {
		line["namespace"] = p.namespace
	}
	return line
}

// refetches fetches again and again while any key comes from one source. The
// first fetch that goes otherwise is left to the next steps.
func (p *play) refetches() {
	c, fetch, source := p.client(), p.fetch(), p.option("while", "")
	meanwhile := command{}
	for _, key := range p.keys {
		meanwhile[key] = "meanwhile"
	}
	for end := time.Now().Add(p.duration("within", patience)); ; time.Sleep(10 * time.Millisecond) {
		late := time.Now().After(end)
		p.send(c, fetch)
		heard := c.hear(patience)
		if heard && source == "fallback" && c.said[0].Event == "loading" {
			p.expect(c, "loading")
			p.send(c, loaded(command{"values": meanwhile}))
			heard = c.hear(patience)
		}
		if !heard || !c.said[0].has(p.keys, source) {
			return
		}
		if p.expect(c, "done"); late {
			p.fail("it still comes from %s", source)
		}
	}
}

func (p *play) waits() {
	c := p.client()
	for _, key := range p.keys {
		p.eventually(func() error {
			if c.hear(time.Millisecond); len(c.said) > 0 {
				p.fail("it did not wait: %v", c.said)
			}
			waiters := p.inspect(key).GetWaiters()
			if p.other.waits[key] != nil {
				waiters--
			}
			if waiters != 1 {
				return errors.New("the server has no such waiter")
			}
			return nil
		})
	}
}

func (p *play) loads() {
	if keys := p.expect(p.client(), "loading").Keys; sorted(keys) != sorted(p.keys) {
		p.fail("it loads %v", keys)
	}
}

func sorted(words []string) string { return strings.Join(slices.Sorted(slices.Values(words)), " ") }

func (p *play) returns() {
	p.send(p.client(), loaded(command{"values": p.found(), "tags": p.tags("tag"), "do_not_store": p.flag("do-not-store")}))
}

func loaded(fields command) command {
	line := command{"op": "loaded", "values": command{}, "tags": []string{}, "do_not_store": false, "error": ""}
	maps.Copy(line, fields)
	return line
}

// found has the step's values, without the keys that are not found.
func (p *play) found() map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	for _, key := range p.keys {
		if value := p.encoded(key); value != nil {
			values[key] = value
		}
	}
	return values
}

func (p *play) gets() {
	done, want := p.ends(""), p.found()
	results := done.Results
	p.must(differs("the number of direct hits", done.Direct, p.number("direct", done.Direct)))
	sources, stored := p.words("from"), p.option("stored", "")
	_, tagged := p.options["tag"]
	tags := sorted(p.tags("tag"))
	if len(results) != len(want) {
		p.fail("it got %v", results)
	}
	for i, key := range slices.DeleteFunc(slices.Clone(p.keys), func(key string) bool { return want[key] == nil }) {
		got := results[key]
		if len(sources) == 0 || !bytes.Equal(got.Value, want[key]) || !got.isFrom(sources[min(i, len(sources)-1)]) {
			p.fail("it got %v", results)
		}
		if stored != "" && got.Stored != (stored == "yes") {
			p.fail("its result says stored: %t", got.Stored)
		}
		if tagged {
			p.must(differs("the list of tags", sorted(got.Tags), tags))
		}
	}
}

func (p *play) writes(line command) {
	line["keys"] = p.keys
	if p.send(p.client(), line); !p.flag("unfinished") {
		p.ends(p.option("failing", ""))
	}
}

// ends takes the answer to the client's command, which must have this kind of error, or none.
func (p *play) ends(kind string) event {
	done := p.expect(p.client(), "done")
	if done.Error != kind || !strings.Contains(done.Message, p.option("saying", "")) {
		p.fail("it ended with the error %q (%s) and the results %v", done.Error, done.Message, done.Results)
	}
	return done
}
