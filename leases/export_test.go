package leases

import "context"

// Simulate takes over a coordinator's randomness and scheduling.
func (c *Coordinator) Simulate(random func() uint64, yield func(context.Context)) {
	c.random, c.yield = random, yield
}
