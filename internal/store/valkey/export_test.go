package valkey

// The names of keys, for tests that reach into Valkey.
var (
	RecordName = recordName
	LedgerName = ledgerName
	PoolName   = poolName
)
