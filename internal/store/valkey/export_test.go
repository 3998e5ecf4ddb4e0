package valkey

// The names of keys, for tests that reach into Valkey.
var (
	RecordName = recordName
	LedgerName = ledgerName
	PoolName   = poolName
)

// LaneWidth is how many calls for one key may be in flight.
const LaneWidth = laneWidth
