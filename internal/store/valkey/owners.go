package valkey

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	valkeygo "github.com/valkey-io/valkey-go"
)

var errSlotsReply = errors.New("CLUSTER SLOTS gave an unreadable answer")

// owners says which primary has which slots. Addresses are keys of the
// client's Nodes.
type owners struct {
	ranges []slotRange
}

type slotRange struct {
	first, last int
	address     string
}

func unknownNode(address string) error {
	return fmt.Errorf("the primary at %q is not known yet", address)
}

// loadOwners asks the primary that is thought to own key. Outside a cluster,
// the one primary owns every slot.
func loadOwners(ctx context.Context, client valkeygo.Client, key string) (*owners, error) {
	// A cluster may leave out its hosts, meaning the one that it is reached by.
	var reached string
	for address := range client.Nodes() {
		reached = address
	}
	if client.Mode() != valkeygo.ClientModeCluster {
		return &owners{ranges: []slotRange{{0, slotCount - 1, reached}}}, nil
	}
	reachedHost, _, _ := net.SplitHostPort(reached)

	rows, err := client.Do(ctx, client.B().ClusterSlots().Build().SetSlot(key)).ToArray()
	if err != nil {
		return nil, err
	}
	known := &owners{}
	for _, row := range rows {
		cells, _ := row.ToArray()
		if len(cells) < 3 {
			return nil, errSlotsReply
		}
		primary, _ := cells[2].ToArray()
		if len(primary) < 2 {
			return nil, errSlotsReply
		}
		first, _ := cells[0].AsInt64()
		last, _ := cells[1].AsInt64()
		port, _ := primary[1].AsInt64()
		host, _ := primary[0].ToString()
		if host == "" {
			host = reachedHost
		}
		known.ranges = append(known.ranges, slotRange{int(first), int(last), net.JoinHostPort(host, strconv.FormatInt(port, 10))})
	}
	return known, nil
}

// of is the address of key's primary, or empty if its slot has none.
func (o *owners) of(key string) string {
	slot := slotOf(key)
	for _, r := range o.ranges {
		if r.first <= slot && slot <= r.last {
			return r.address
		}
	}
	return ""
}
