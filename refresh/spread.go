package refresh

import "math"

const (
	firstBackoff   = 100
	longestBackoff = 10_000
)

// Jitter shortens ttl by up to the share jitter, for a draw in [0, 1). The
// result is never above ttl, nor below 1.
func Jitter(ttl uint64, jitter, draw float64) uint64 {
	return max(1, ttl-uint64(float64(ttl)*jitter*draw))
}

// Due is XFetch (Vattani, Chierichetti and Lowenstein, 2015): for a draw in
// [0, 1) it is true with probability exp(-freshFor / (beta * rebuild)), so a hot
// key is rebuilt shortly before it expires and a quiet one is left to expire.
func Due(freshFor, rebuild uint64, beta, draw float64) bool {
	if rebuild == 0 || beta == 0 {
		return false
	}
	return -float64(rebuild)*beta*math.Log(1-draw) >= float64(freshFor)
}

// Backoff is the pause after that many failed rebuilds in a row: none after the
// first, then 100 ms doubling to 10 s.
func Backoff(failures uint32) int64 {
	if failures < 2 {
		return 0
	}
	return min(longestBackoff, int64(firstBackoff)<<min(failures-2, 16))
}
