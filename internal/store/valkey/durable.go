package valkey

import (
	"errors"
	"fmt"
	"sync"
	"time"

	valkeygo "github.com/valkey-io/valkey-go"
)

// replicaWait is how long a durable write waits for its replicas.
const replicaWait = 500 * time.Millisecond

var errUnreplicated = errors.New("the write is not confirmed by enough replicas")

// shipment is what one primary is sent: writes, then one WAIT for them all.
type shipment struct {
	built   []valkeygo.Completed
	results []valkeygo.ValkeyResult
	// places maps the index of a command to its place in built.
	places map[int]int
}

// sendDurably is send for commands that wait for replicas. WAIT counts only
// the writes of its own connection, and a cluster client would follow a
// redirection with the write alone. So the primaries are addressed directly.
func (s *Store) sendDurably(limit *deadline, client valkeygo.Client, commands []command) {
	shipments := s.pack(limit, client, commands)
	nodes := client.Nodes()
	var sending sync.WaitGroup
	for address, ship := range shipments {
		node := client
		if address != "" {
			node = nodes[address]
		}
		if node == nil {
			ship.results = make([]valkeygo.ValkeyResult, len(ship.built)+1)
			for i := range ship.results {
				ship.results[i] = valkeygo.NewErrorResult(unknownNode(address))
			}
			continue
		}
		wait := node.B().Wait().Numreplicas(int64(s.minReplicas)).Timeout(replicaWait.Milliseconds()).Build()
		sending.Go(func() { ship.results = node.DoMulti(limit, append(ship.built, wait)...) })
	}
	sending.Wait()

	for _, ship := range shipments {
		unreplicated := s.checkReplicas(ship.results[len(ship.results)-1])
		for i, place := range ship.places {
			c := &commands[i]
			c.askAt = ""
			c.reply, c.err = ship.results[place].ToMessage()
			if refused, ok := valkeygo.IsValkeyErr(c.err); ok {
				c.askAt, _ = refused.IsAsk()
			}
			if c.err != nil {
				s.owners.Store(nil)
			} else if applied, _ := c.reply.AsBool(); applied && c.durable {
				c.err = unreplicated
			}
		}
	}
}

// pack groups the commands that are not done by their primary's address, which
// is empty outside a cluster.
func (s *Store) pack(limit *deadline, client valkeygo.Client, commands []command) map[string]*shipment {
	known := s.owners.Load()
	var err error
	shipments := map[string]*shipment{}
	for i := range commands {
		c := &commands[i]
		if c.done {
			continue
		}
		if known == nil && err == nil {
			known, err = loadOwners(limit, client, c.key)
			s.owners.Store(known)
		}
		if c.err = err; err != nil {
			continue
		}
		address := c.askAt
		if address == "" && client.Mode() == valkeygo.ClientModeCluster {
			if address = known.of(c.key); address == "" {
				c.err = valkeygo.ErrNoSlot
				s.owners.Store(nil)
				continue
			}
		}
		ship := shipments[address]
		if ship == nil {
			ship = &shipment{places: map[int]int{}}
			shipments[address] = ship
		}
		if c.askAt != "" {
			ship.built = append(ship.built, client.B().Asking().Build())
		}
		ship.places[i] = len(ship.built)
		ship.built = append(ship.built, c.build(client.B()))
	}
	return shipments
}

func (s *Store) checkReplicas(wait valkeygo.ValkeyResult) error {
	replicas, err := wait.AsInt64()
	if err != nil {
		return fmt.Errorf("%w: %s", errUnreplicated, describe(err))
	}
	if replicas < int64(s.minReplicas) {
		return fmt.Errorf("%w: %d of %d have it", errUnreplicated, replicas, s.minReplicas)
	}
	return nil
}
