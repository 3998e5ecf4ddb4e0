package corral

var (
	Pack       = pack
	Unpack     = unpack
	TrustUntil = trustUntil
)

// Waiting counts the callers that wait on a server for another's rebuild.
func (c *Client) Waiting() (callers int) {
	c.waits.mu.Lock()
	defer c.waits.mu.Unlock()
	for _, line := range c.waits.lines {
		callers += line.callers
	}
	return callers
}

// FallingBack counts the callers of the key's running and queued fallback loads.
func (c *Client) FallingBack(key string) (callers int) {
	c.fallbacks.mu.Lock()
	defer c.fallbacks.mu.Unlock()
	if queue := c.fallbacks.byKey[key]; queue != nil {
		for _, f := range []*fallback{queue.running, queue.next} {
			if f != nil {
				callers += f.callers
			}
		}
	}
	return callers
}
