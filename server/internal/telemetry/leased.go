package telemetry

import (
	"maps"
	"slices"
	"sync"
	"time"

	corralv1 "github.com/corral-cache/corral/gen/go/corral/v1"
)

const (
	// maxLeasedKeys bounds the keys that are remembered.
	maxLeasedKeys = 1000
	// forgottenLife is how long a lease that was forgotten may be live. It is the default time of a hold.
	forgottenLife = time.Minute
)

// leasedKeys has the keys on which this server granted or held a lease that it has not seen end, for the
// status page. A lease may end through any server, so only the store knows which are still live.
type leasedKeys struct {
	mu    sync.Mutex
	byKey map[Name]followed
	// forgotten counts, by namespace, the leases that had to make room. It is void after forgottenUntil.
	forgotten      map[string]int
	forgottenUntil time.Time
}

type followed struct {
	token string
	since time.Time
}

// keyToken is a lease.
type keyToken struct{ key, token string }

// add remembers one call's leases. It forgets arbitrary others to make room.
func (l *leasedKeys) add(namespace string, leases []keyToken) {
	if len(leases) == 0 {
		return
	}
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lease := range leases {
		key := Name{namespace, lease.key}
		if _, known := l.byKey[key]; !known && len(l.byKey) >= maxLeasedKeys {
			l.forgetOne(now)
		}
		l.byKey[key] = followed{lease.token, now}
	}
}

func (l *leasedKeys) forgetOne(now time.Time) {
	if now.After(l.forgottenUntil) || len(l.forgotten) >= maxLeasedKeys {
		l.forgotten = map[string]int{}
	}
	l.forgottenUntil = now.Add(forgottenLife)
	for key := range l.byKey {
		delete(l.byKey, key)
		l.forgotten[key.Namespace]++
		return
	}
}

// end drops a lease that has ended, but not a newer one on its key.
func (l *leasedKeys) end(key Name, token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lease, known := l.byKey[key]; lease.token == token {
		delete(l.byKey, key)
	} else if !known && l.forgotten[key.Namespace] > 0 {
		l.forgotten[key.Namespace]--
	}
}

// Held notes the leases that a hold has kept. The server that granted them may have stopped.
func (r *Recorder) Held(namespace string, leases []*corralv1.Lease, lostKeys []string) {
	lost := slices.Sorted(slices.Values(lostKeys))
	var kept []keyToken
	for _, lease := range leases {
		if _, isLost := slices.BinarySearch(lost, lease.Key); !isLost {
			kept = append(kept, keyToken{lease.Key, lease.LeaseToken})
		}
	}
	r.leased.add(namespace, kept)
}

// Granted lists, by namespace, the keys whose leases may be live, and counts those that it cannot list.
func (r *Recorder) Granted() (keys map[string][]string, forgotten map[string]int) {
	r.leased.mu.Lock()
	defer r.leased.mu.Unlock()
	keys, forgotten = map[string][]string{}, map[string]int{}
	for key := range r.leased.byKey {
		keys[key.Namespace] = append(keys[key.Namespace], key.Name)
	}
	if time.Now().Before(r.leased.forgottenUntil) {
		maps.Copy(forgotten, r.leased.forgotten)
	}
	return keys, forgotten
}

// Ended forgets a key that had no live lease at some time, unless it has had one since.
func (r *Recorder) Ended(namespace, key string, at time.Time) {
	r.leased.mu.Lock()
	defer r.leased.mu.Unlock()
	if name := (Name{namespace, key}); r.leased.byKey[name].since.Before(at) {
		delete(r.leased.byKey, name)
	}
}
