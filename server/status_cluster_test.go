//go:build slow

package server_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/corral-cache/corral/internal/testbed"
	"github.com/corral-cache/corral/server"
)

func TestServersReportOnAClusterWithinTheDocumentedACL(t *testing.T) {
	t.Parallel()
	rule := strings.Fields(regexp.MustCompile("ACL SETUSER corral on [^`]+").FindString(string(succeed(os.ReadFile("../docs/valkey.md")))))
	cluster := testbed.Cluster(t, testbed.Password("another"))
	for _, node := range cluster.Nodes {
		node.Do(rule...)
	}
	url := strings.Replace(cluster.URL(), ":another@", "corral:PASSWORD@", 1)
	var rigs []*rig
	for _, key := range []string{"a", "b", "c", "d"} {
		r := rigOn(t, url, server.Options{})
		r.lease(key)
		rigs = append(rigs, r)
	}
	for _, r := range rigs {
		r.statusWhen(func(s pageStatus) bool {
			return len(s.Servers) == 4 && s.LeasesKnown && s.LeaseCount == 4 && len(s.HotKeys) == 4
		})
	}
}
