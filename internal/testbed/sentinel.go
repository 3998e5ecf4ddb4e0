package testbed

import (
	"fmt"
	"strings"
)

const (
	masterSet     = "corral"
	sentinelCount = 3
)

// Sentinel starts a primary, a replica and three sentinels, which fail over
// after two seconds of silence.
func Sentinel(tb TB, options ...Option) *Valkey {
	tb.Helper()
	v := newValkey(tb, sentinelTopology, append([]Option{Replicas(1)}, options...))
	v.startReplicated()

	config := []string{
		fmt.Sprintf("sentinel monitor %s %s %s 2", masterSet, loopback, portOf(v.Nodes[0].addr)),
		"sentinel down-after-milliseconds " + masterSet + " 2000",
		"sentinel failover-timeout " + masterSet + " 5000",
	}
	if v.settings.password != "" {
		config = append(config, fmt.Sprintf("sentinel auth-pass %s %q", masterSet, v.settings.password))
	}
	for range sentinelCount {
		v.Sentinels = append(v.Sentinels, v.startNode(true, config...))
	}
	for _, sentinel := range v.Sentinels {
		sentinel.await(fmt.Sprintf("slaves=%d,sentinels=%d", v.settings.replicas, sentinelCount), 1, "INFO", "sentinel")
	}
	return v
}

// announced is the primary that a sentinel names.
func (v *Valkey) announced(sentinel *Node) *Node {
	v.tb.Helper()
	address, err := sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterSet).AsStrSlice()
	must(v.tb, err)
	return v.nodeAt(strings.Join(address[1:], ""))
}

// replicasAreSound reports whether a sentinel would promote any of its replicas.
func (n *Node) replicasAreSound() error {
	replicas, err := n.Do("SENTINEL", "REPLICAS", masterSet).ToArray()
	for _, replica := range replicas {
		if fields, _ := replica.AsStrMap(); fields["flags"] != "slave" || fields["master-link-status"] != "ok" {
			return fmt.Errorf("%s sees %s as %s, with its link %s", n.addr, fields["name"], fields["flags"], fields["master-link-status"])
		}
	}
	return err
}
