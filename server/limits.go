package server

import (
	"cmp"
	"math"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

// The bounds of Options.MaxValue. Clients with default settings can send and read the largest.
const (
	defaultMaxValue = 8 << 20
	LargestMaxValue = 32 << 20
)

const (
	maxNamespace = 64
	maxName      = 1024
	maxID        = 128
	maxItems     = 1000
	maxTags      = 10_000
	maxHolding   = 10_000
	maxTagBytes  = 2 << 20
	maxWait      = 60_000
	hour         = 3_600_000
	// maxLifetime is ten years, with the most leap days that they can have.
	maxLifetime = (10*365 + 3) * 24 * hour
)

// limits checks requests. Each method returns the first fault as INVALID_ARGUMENT.
type limits struct{ maxValue int }

// namespaceOf checks a request's namespace and applies the default.
func namespaceOf(namespace string) (string, error) {
	if len(namespace) > maxNamespace {
		return "", invalid("namespace", "is %d bytes long; the limit is %d", len(namespace), maxNamespace)
	}
	for _, r := range namespace {
		letterOrDigit := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		if !letterOrDigit && r != '.' && r != '_' && r != '-' {
			return "", invalid("namespace", "contains %q; only A-Z, a-z, 0-9, '.', '_' and '-' are allowed", r)
		}
	}
	return cmp.Or(namespace, "default"), nil
}

func (limits) acquire(r *corralv1.AcquireLeaseRequest) error {
	if beta := r.GetBeta(); beta < 0 || math.IsNaN(beta) {
		return invalid("beta", "is %v; it must be 0 or more", beta)
	}
	if r.Pool != "" && r.PoolLimit == 0 {
		return invalid("pool_limit", "must be at least 1 when pool is set")
	}
	return cmp.Or(
		checkName("key", r.Key),
		checkTime("wait_ms", r.GetWaitMs(), maxWait),
		checkTime("lease_ttl_ms", r.LeaseTtlMs, hour),
		checkSize("request_id", len(r.RequestId), maxID),
		checkSize("hold_id", len(r.HoldId), maxID),
		checkSize("pool", len(r.Pool), maxID),
	)
}

func (l limits) fill(r *corralv1.FillRequest) error {
	if int(r.InheritedTags) > len(r.Tags) {
		return invalid("inherited_tags", "is %d; the limit is the number of tags, %d", r.InheritedTags, len(r.Tags))
	}
	return cmp.Or(
		checkName("key", r.Key),
		checkSize("value", len(r.Value), l.maxValue),
		checkPolicy(r.Policy),
		checkTags(r.Tags),
		checkTime("provisional_ms", r.GetProvisionalMs(), maxLifetime),
	)
}

func (limits) getStale(r *corralv1.GetStaleRequest) error {
	return cmp.Or(checkName("key", r.Key), checkTags(r.HistoryOfTags))
}

func (l limits) put(r *corralv1.PutRequest) error {
	return cmp.Or(
		checkName("key", r.Key),
		checkSize("value", len(r.Value), l.maxValue),
		checkPolicy(r.Policy),
		checkTags(r.Tags),
		checkSize("request_id", len(r.RequestId), maxID),
	)
}

func (limits) increment(r *corralv1.IncrementRequest) error {
	err := cmp.Or(checkName("key", r.Key), checkTags(r.Tags), checkSize("request_id", len(r.RequestId), maxID))
	if err == nil && r.Policy != nil {
		return checkPolicy(r.Policy)
	}
	return err
}

func (limits) invalidate(r *corralv1.InvalidateRequest) error {
	if !r.All && len(r.Keys)+len(r.Tags) == 0 {
		return invalid("keys", "and tags are empty and all is not set: there is nothing to invalidate")
	}
	if r.All && r.SettleMs > 0 {
		return invalid("settle_ms", "works for keys and tags, not with all")
	}
	return cmp.Or(
		checkNames("keys", r.Keys, maxItems),
		checkNames("tags", r.Tags, maxItems),
		checkCount("keys and tags", len(r.Keys)+len(r.Tags), maxItems),
		checkTime("settle_ms", r.SettleMs, hour),
	)
}

func (limits) release(r *corralv1.ReleaseLeaseRequest) error {
	return cmp.Or(checkName("key", r.Key), checkTime("pass_ms", r.PassMs, hour))
}

func (limits) hold(r *corralv1.HoldLeaseRequest) error {
	if len(r.Leases) == 0 {
		return invalid("leases", "is empty")
	}
	err := cmp.Or(checkCount("leases", len(r.Leases), maxItems), checkTime("max_hold_ms", r.MaxHoldMs, hour), checkSize("hold_id", len(r.HoldId), maxID))
	for _, lease := range r.Leases {
		err = cmp.Or(err, checkName("leases.key", lease.Key))
	}
	return err
}

func (limits) subscribe(r *corralv1.SubscribeRequest) error {
	err := checkCount("key_prefixes", len(r.KeyPrefixes), maxItems)
	for _, prefix := range r.KeyPrefixes {
		err = cmp.Or(err, checkSize("key_prefixes", len(prefix), maxName))
	}
	return err
}

func (limits) vouch(r *corralv1.VouchRequest) error {
	err := checkCount("keys", len(r.Keys), maxItems)
	for _, key := range r.Keys {
		err = cmp.Or(err, checkName("keys", key.Key))
	}
	return err
}

func checkHolding(holding []*corralv1.Lease) error {
	err := checkCount("holding", len(holding), maxHolding)
	for _, lease := range holding {
		err = cmp.Or(err, checkName("holding.key", lease.Key), checkSize("holding.namespace", len(lease.Namespace), maxNamespace))
	}
	return err
}

func checkPolicy(p *corralv1.Policy) error {
	if p.GetTtlMs() == 0 {
		return invalid("policy.ttl_ms", "is required")
	}
	if jitter := p.GetJitter(); jitter < 0 || jitter > 1 || math.IsNaN(jitter) {
		return invalid("policy.jitter", "is %v; it must be from 0 to 1", jitter)
	}
	return cmp.Or(
		checkTime("policy.ttl_ms", p.TtlMs, maxLifetime),
		checkTime("policy.stale_ms", p.StaleMs, maxLifetime),
		checkTime("policy.stale_if_error_ms", p.StaleIfErrorMs, maxLifetime),
	)
}

// checkTags checks an entry's tags. Their bytes are bounded too, because every read of the entry loads them.
func checkTags(tags []string) error {
	size := 0
	for _, tag := range tags {
		size += len(tag)
	}
	if size > maxTagBytes {
		return invalid("tags", "has %d bytes in all; the limit is %d", size, maxTagBytes)
	}
	return checkNames("tags", tags, maxTags)
}

func checkNames(field string, names []string, limit int) error {
	err := checkCount(field, len(names), limit)
	for i := 0; err == nil && i < len(names); i++ {
		if names[i] == "" {
			return invalid(field, "has an empty item")
		}
		if len(names[i]) > maxName {
			return invalid(field, "has an item of %d bytes; the limit is %d", len(names[i]), maxName)
		}
	}
	return err
}

func checkName(field, name string) error {
	if name == "" {
		return invalid(field, "is empty")
	}
	return checkSize(field, len(name), maxName)
}

func checkSize(field string, size, limit int) error {
	if size > limit {
		return invalid(field, "is %d bytes long; the limit is %d", size, limit)
	}
	return nil
}

func checkCount(field string, count, limit int) error {
	if count > limit {
		return invalid(field, "has %d items; the limit is %d", count, limit)
	}
	return nil
}

func checkTime(field string, ms, limit uint64) error {
	if ms > limit {
		return invalid(field, "is %d; the limit is %d", ms, limit)
	}
	return nil
}
