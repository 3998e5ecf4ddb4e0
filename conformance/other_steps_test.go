package conformance

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const gzipMarker = "\x00CZ1"

// other is every other caller of the scenario's keys. The runner plays it through raw RPCs.
type other struct {
	// leases has the token of each key's last grant.
	leases map[string]string
	waits  map[string]chan acquired
}

type acquired struct {
	answer *corralv1.AcquireLeaseResponse
	err    error
}

var otherVerbs = map[string]func(*play){
	"puts":        (*play).otherPuts,
	"damages":     (*play).otherDamages,
	"takes":       (*play).otherTakes,
	"fills":       (*play).otherFills,
	"releases":    (*play).otherReleases,
	"awaits":      (*play).otherAwaits,
	"hears":       (*play).otherHears,
	"invalidates": (*play).otherInvalidates,
	"increments": func(p *play) {
		for range p.number("times", 1) {
			_, err := p.cache.Increment(p.ctx, &corralv1.IncrementRequest{Namespace: p.namespace, Key: p.key(), Delta: 1, Policy: p.policy("fresh"), RequestId: rand.Text()})
			p.must(err)
		}
	},
}

var serverVerbs = map[string]func(*play){
	"starts":    func(p *play) { p.option("max-value", "") }, // The play has started it already.
	"has":       (*play).serverHas,
	"misses":    (*play).serverMisses,
	"overflows": (*play).serverOverflows,
	"shows":     (*play).serverShows,
	"lacks": func(p *play) {
		if entry := p.entry(p.key()); entry != nil {
			p.fail("it has %v", entry)
		}
	},
}

// policy keeps a value in one period for the rest of the scenario, from a millisecond after it is stored.
func (p *play) policy(period string) *corralv1.Policy {
	policy := &corralv1.Policy{TtlMs: 1, Jitter: new(0.0)}
	switch period {
	case "fresh":
		policy.TtlMs, policy.StaleMs = p.millis("ttl", time.Hour), p.millis("stale", 0)
	case "stale":
		policy.StaleMs = uint64(time.Hour.Milliseconds())
	default:
		policy.StaleIfErrorMs = uint64(time.Hour.Milliseconds())
	}
	return policy
}

// word turns a name such as FRESHNESS_STALE_IF_ERROR into a scenario's stale-if-error.
func word(name fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(name.String(), prefix)), "_", "-")
}

// stored is a key's value as it is sent. With "raw" it is not JSON, so that no client can decode it.
func (p *play) stored(key string, raw, gzipped bool) []byte {
	value := p.encoded(key)
	if raw {
		value = []byte(p.values[key])
	}
	if !gzipped {
		return value
	}
	packed := bytes.NewBufferString(gzipMarker)
	w := gzip.NewWriter(packed)
	_, err := w.Write(value)
	p.must(errors.Join(err, w.Close()))
	return packed.Bytes()
}

func (p *play) otherPuts() {
	period := p.option("as", "fresh")
	policy, tags, raw, gzipped := p.policy(period), p.tags("tag"), p.flag("raw"), p.flag("gzipped")
	padding := bytes.Repeat([]byte(" "), p.size(p.option("padded", "0")))
	for _, key := range p.keys {
		_, err := p.cache.Put(p.ctx, &corralv1.PutRequest{
			Namespace: p.namespace, Key: key, Value: append(p.stored(key, raw, gzipped), padding...),
			NotFound: p.values[key] == notFound, Policy: policy, Tags: tags,
		})
		p.must(err)
		p.eventually(func() error {
			return differs("the period", word(p.inspect(key).GetValue().GetFreshness(), "FRESHNESS_"), period)
		})
	}
}

func (p *play) acquire(key string, wait time.Duration) *corralv1.AcquireLeaseRequest {
	return &corralv1.AcquireLeaseRequest{
		Namespace: p.namespace, Key: key, WaitMs: new(uint64(wait.Milliseconds())), Beta: new(0.0), LeaseTtlMs: uint64(time.Hour.Milliseconds()),
	}
}

// otherTakes gets leases whatever the keys hold, as soon as any back-off allows.
func (p *play) otherTakes() {
	limit := p.number("pool", 0)
	for _, key := range p.keys {
		request := p.acquire(key, 0)
		if request.MinFreshMs = math.MaxInt32; limit > 0 {
			request.Pool, request.PoolLimit = "origin", uint32(limit)
		}
		p.eventually(func() error {
			answer, err := p.cache.AcquireLease(p.ctx, request)
			p.must(err)
			p.other.leases[key] = answer.GetLeaseToken()
			return differs("the outcome", word(answer.GetOutcome(), "OUTCOME_"), "granted")
		})
	}
}

func (p *play) otherFills() {
	time.Sleep(p.duration("after", 0)) // The rebuild's duration, which decides early refresh.
	policy, tags, raw, want := p.policy("fresh"), p.tags("tag"), p.flag("raw"), p.option("result", "stored")
	for _, key := range p.keys {
		filled, err := p.cache.Fill(p.ctx, &corralv1.FillRequest{
			Namespace: p.namespace, Key: key, LeaseToken: p.other.leases[key],
			Value: p.stored(key, raw, false), NotFound: p.values[key] == notFound, Policy: policy, Tags: tags,
		})
		p.must(err)
		p.must(differs("the result", word(filled.GetResult(), "FILL_RESULT_"), want))
	}
}

// otherReleases with "failing" repeats the failure until the key backs off for "backoff".
func (p *play) otherReleases() {
	request := &corralv1.ReleaseLeaseRequest{Namespace: p.namespace, Key: p.key(), PassMs: p.millis("pass", 0)}
	if message := p.option("failing", ""); message != "" {
		request.Failure = &corralv1.Failure{Message: message}
	}
	for backoff := p.millis("backoff", 0); ; p.otherTakes() {
		request.LeaseToken = p.other.leases[p.key()]
		_, err := p.cache.ReleaseLease(p.ctx, request)
		if p.must(err); p.inspect(p.key()).GetFailure().GetRetryAfterMs() >= backoff {
			return
		}
	}
}

func (p *play) otherAwaits() {
	key, answered := p.key(), make(chan acquired, 1)
	before := p.inspect(key).GetWaiters()
	p.other.waits[key] = answered
	request := p.acquire(key, p.duration("wait", patience))
	go func() {
		answer, err := p.cache.AcquireLease(p.ctx, request)
		answered <- acquired{answer, err}
	}()
	p.eventually(func() error { return differs("the number of waiters", p.inspect(key).GetWaiters(), before+1) })
}

// otherHears takes the answer to "awaits".
func (p *play) otherHears() {
	key := p.key()
	if p.other.waits[key] == nil {
		p.fail("it does not await that key")
	}
	got := <-p.other.waits[key]
	delete(p.other.waits, key)
	p.must(got.err)
	p.other.leases[key] = got.answer.GetLeaseToken()
	p.must(differs("the outcome", word(got.answer.GetOutcome(), "OUTCOME_"), p.option("outcome", "")))
	if p.values[key] != "" {
		p.must(p.compare(key, got.answer.GetEntry(), false))
	}
}

func (p *play) otherInvalidates() {
	_, err := p.cache.Invalidate(p.ctx, &corralv1.InvalidateRequest{
		Namespace: p.namespace, Keys: p.keys, Tags: p.tags("tag"), All: p.flag("all"), Soft: p.flag("soft"),
		SettleMs: p.millis("settle", 0),
	})
	p.must(err)
}

func (p *play) entry(key string) *corralv1.Entry {
	read, err := p.cache.GetStale(p.ctx, &corralv1.GetStaleRequest{Namespace: p.namespace, Key: key})
	p.must(err)
	return read.GetEntry()
}

func (p *play) inspect(key string) *corralv1.InspectResponse {
	state, err := p.admin.Inspect(p.ctx, &corralv1.InspectRequest{Namespace: p.namespace, Key: key})
	p.must(err)
	return state
}

// serverHas waits for entries, since a background refresh stores its value after its loader returns.
func (p *play) serverHas() {
	period, tags, gzipped := p.option("as", "fresh"), sorted(p.tags("tag")), p.flag("gzipped")
	inherited, provisional, within := sorted(p.tags("inherited")), p.flag("provisional"), p.millis("within", math.MaxInt64)
	lifetimes := strings.Fields(p.option("lifetimes", ""))
	for _, key := range p.keys {
		var entry *corralv1.Entry
		p.eventually(func() error {
			entry = p.entry(key)
			return p.compare(key, entry, gzipped)
		})
		p.must(differs("the period", word(entry.GetFreshness(), "FRESHNESS_"), period))
		p.must(differs("the list of tags", sorted(entry.GetTags()), tags))
		p.must(differs("the list of inherited tags", sorted(p.inspect(key).GetValue().GetInheritedTags()), inherited))
		p.must(differs("that it is provisional", entry.ProvisionalMs != nil, provisional))
		if entry.GetFreshForMs() > within {
			p.fail("it is fresh for %d ms", entry.GetFreshForMs())
		}
		for i, ms := range []uint64{entry.GetAgeMs() + entry.GetFreshForMs(), entry.GetStaleForMs(), entry.GetStaleIfErrorForMs()}[:len(lifetimes)] {
			want, err := time.ParseDuration(lifetimes[i])
			p.must(err)
			// Jitter is off, so only the server's rounding can make a difference.
			p.must(differs("a lifetime", (time.Duration(ms) * time.Millisecond).Round(time.Second), want))
		}
	}
}

func (p *play) compare(key string, entry *corralv1.Entry, gzipped bool) error {
	value := entry.GetValue()
	if packed, ok := bytes.CutPrefix(value, []byte(gzipMarker)); ok && gzipped {
		r, err := gzip.NewReader(bytes.NewReader(packed))
		p.must(err)
		value, err = io.ReadAll(r)
		p.must(err)
	} else if gzipped {
		return errors.New("the value is not compressed")
	}
	if entry == nil || entry.GetNotFound() != (p.values[key] == notFound) || !bytes.Equal(value, p.encoded(key)) {
		return fmt.Errorf("the entry is %.200s", entry.String())
	}
	return nil
}

func (p *play) serverShows() {
	lease, failures, saying := p.option("lease", "none"), p.option("failures", "0"), p.option("saying", "")
	p.eventually(func() error {
		state, got := p.inspect(p.key()), "none"
		if state.GetLease().GetHeld() {
			got = "held"
		} else if state.GetLease() != nil {
			got = "taken"
		}
		if message := state.GetFailure().GetMessage(); !strings.Contains(message, saying) {
			return fmt.Errorf("the last failure is %q", message)
		}
		return errors.Join(differs("the lease", got, lease), differs("the number of failures", strconv.Itoa(int(state.GetFailure().GetFailures())), failures))
	})
}

func differs[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %v, want %v", what, got, want)
	}
	return nil
}
