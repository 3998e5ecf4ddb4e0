package conformance

import (
	"crypto/rand"
	"errors"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
	"github.com/corral-cache/corral/internal/locate"
)

// valkeyURL is empty unless the clients read directly.
func (p *play) valkeyURL() string {
	if link := p.proxies["valkey"]; link != nil {
		return p.valkey.URLVia(link.Addr())
	} else if p.direct {
		return p.valkey.URL()
	}
	return ""
}

// awaitDirectReads has a client fetch new keys of its own namespace until it reads one directly.
func (p *play) awaitDirectReads(c *client, namespace string) {
	p.eventually(func() error {
		key := "warm-" + rand.Text()
		if _, err := p.cache.Put(p.ctx, &corralv1.PutRequest{Namespace: namespace, Key: key, Value: []byte("1"), Policy: &corralv1.Policy{TtlMs: 60_000}}); err != nil {
			return err // It may be on a lost shard.
		}
		p.send(c, command{
			"op": "fetch", "keys": []string{key}, "many": false, "wait_ms": 0, "require_fresh": false, "fallback": "",
			"end_with_parts": false, "nested": false, "apart": false, "namespace": "",
		})
		// A client with a short timeout may fall back on a busy machine.
		if c.hear(patience) && c.said[0].Event == "loading" {
			p.expect(c, "loading")
			p.send(c, loaded(command{"do_not_store": true}))
		}
		if p.expect(c, "done").Direct == 0 {
			return errors.New("it does not read directly")
		}
		return nil
	})
}

func (p *play) otherDamages() {
	node, part := p.valkey.Nodes[0], p.option("part", "")
	if part == "ledger" {
		node.Do("SET", locate.Ledger(p.namespace), "damaged")
		return
	}
	switch record := locate.Record(p.namespace, p.key()); part {
	case "metadata":
		m := []byte(node.Text("HGET", record, "m"))
		m[len(m)-1] ^= 1
		node.Do("HSET", record, "m", string(m))
	case "value":
		node.Do("HSET", record, "v", `"of another length"`)
	case "type":
		node.Do("SET", record, "damaged")
	default:
		p.fail("a record has no part %q", part)
	}
}
