package protocol

import (
	"crypto/sha256"
	"encoding/hex"
	"time"
	"unicode/utf8"
)

// The server's limits.
const (
	MaxNameBytes  = 1024
	MaxBatchItems = 1000
	MaxBatchBytes = 32 << 20
	MaxTags       = 10_000
	MaxTagBytes   = 2 << 20
	MaxHolding    = 10_000
	// MaxValueBytes leaves room for the tags in a request that a server still reads.
	MaxValueBytes = 38 << 20
	// Forever is the longest period of a policy.
	Forever = 10 * 365 * 24 * time.Hour
	// AdoptionTime is how long a new hold adopts the leases that its server grants.
	AdoptionTime = 2 * time.Second
	// RetryWindow is how long after a write was sent a server is sure to recognise its
	// retry. A key remembers a write for 30 s; the rest allows for the servers' clocks.
	RetryWindow = 25 * time.Second
)

// DigestPrefix starts a name that was replaced by its digest.
const DigestPrefix = "sha256:"

// Name returns a key or tag as it is sent: itself, or its digest if the server
// would refuse it.
func Name(name string) string {
	if len(name) <= MaxNameBytes && utf8.ValidString(name) {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return DigestPrefix + hex.EncodeToString(sum[:])
}

// Millis converts a time for a request. It rounds up, so that a short time does
// not become 0, which the API reads as "the default".
func Millis(d time.Duration) uint64 {
	return uint64((min(max(d, 0), Forever) + time.Millisecond - 1) / time.Millisecond)
}

// Duration converts a time in an answer, without overflow.
func Duration(ms uint64) time.Duration {
	return time.Duration(min(ms, 3*Millis(Forever))) * time.Millisecond
}
