package peers

import (
	"context"
	"crypto/rand"

	"github.com/valkey-io/valkey-go"
	"github.com/valkey-io/valkey-go/valkeylock"
	"golang.org/x/sync/singleflight"
)

// aside is GET, and on a miss the loader and SET.
type aside struct {
	client valkey.Client
	config Config
}

func openAside(config Config) (*aside, error) {
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{config.Valkey}})
	return &aside{client, config}, err
}

func (a *aside) Fetch(ctx context.Context, key string, load Loader) ([]byte, error) {
	if value, err := a.get(ctx, key); !valkey.IsValkeyNil(err) {
		return value, err
	}
	return a.rebuild(ctx, key, load)
}

func (a *aside) get(ctx context.Context, key string) ([]byte, error) {
	return a.client.Do(ctx, a.client.B().Get().Key(key).Build()).AsBytes()
}

func (a *aside) rebuild(ctx context.Context, key string, load Loader) ([]byte, error) {
	value, err := load(ctx)
	if err != nil {
		return nil, err
	}
	return value, a.client.Do(ctx, a.client.B().Set().Key(key).Value(valkey.BinaryString(value)).Px(a.config.TTL).Build()).Error()
}

func (a *aside) Invalidate(ctx context.Context, key string) error {
	return a.client.Do(ctx, a.client.B().Del().Key(key).Build()).Error()
}

func (a *aside) Close() { a.client.Close() }

// flights is cache-aside in which a process's misses share one call.
type flights struct {
	*aside
	group singleflight.Group
}

func openSingleflight(config Config) (Cache, error) {
	a, err := openAside(config)
	return &flights{aside: a}, err
}

func (f *flights) Fetch(ctx context.Context, key string, load Loader) ([]byte, error) {
	if value, err := f.get(ctx, key); !valkey.IsValkeyNil(err) {
		return value, err
	}
	return share(&f.group, key, func() ([]byte, error) { return f.aside.Fetch(ctx, key, load) })
}

func share(group *singleflight.Group, key string, call func() ([]byte, error)) ([]byte, error) {
	shared, err, _ := group.Do(key, func() (any, error) { return call() })
	value, _ := shared.([]byte)
	return value, err
}

// pollingLock is the lock of Valkey's manual: SET NX with a random token, which
// the release checks. Its holder looks for the value once more.
type pollingLock struct{ *aside }

var unlock = valkey.NewLuaScript(`if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`)

func openPollingLock(config Config) (Cache, error) {
	a, err := openAside(config)
	return pollingLock{a}, err
}

func (p pollingLock) Fetch(ctx context.Context, key string, load Loader) ([]byte, error) {
	for {
		if value, err := p.get(ctx, key); !valkey.IsValkeyNil(err) {
			return value, err
		}
		lock, token := "lock:"+key, rand.Text()
		err := p.client.Do(ctx, p.client.B().Set().Key(lock).Value(token).Nx().Px(p.config.LockTime).Build()).Error()
		if err == nil {
			value, err := p.aside.Fetch(ctx, key, load)
			unlock.Exec(context.WithoutCancel(ctx), p.client, []string{lock}, []string{token})
			return value, err
		}
		if valkey.IsValkeyNil(err) {
			err = pause(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

// doCache reads through valkey-go's client-side cache and rebuilds under a
// valkeylock. One caller in each process waits for the lock; otherwise all would
// take it in turn just to find the value.
type doCache struct {
	*aside
	locker valkeylock.Locker
	group  singleflight.Group
}

func openDoCache(config Config) (Cache, error) {
	a, err := openAside(config)
	if err != nil {
		return nil, err
	}
	locker, err := valkeylock.NewLocker(valkeylock.LockerOption{
		ClientOption: valkey.ClientOption{InitAddress: []string{config.Valkey}},
		KeyMajority:  1, NoLoopTracking: true, KeyValidity: config.LockTime,
	})
	return &doCache{aside: a, locker: locker}, err
}

func (d *doCache) read(ctx context.Context, key string) valkey.ValkeyResult {
	return d.client.DoCache(ctx, d.client.B().Get().Key(key).Cache(), d.config.TTL)
}

func (d *doCache) Fetch(ctx context.Context, key string, load Loader) ([]byte, error) {
	if value, err := d.read(ctx, key).AsBytes(); !valkey.IsValkeyNil(err) {
		return value, err
	}
	return share(&d.group, key, func() ([]byte, error) {
		held, release, err := d.locker.WithContext(ctx, key)
		if err != nil {
			return nil, err
		}
		defer release()
		return d.aside.Fetch(held, key, load)
	})
}

func (d *doCache) Copied(ctx context.Context, key string) bool { return d.read(ctx, key).IsCacheHit() }

func (d *doCache) Close() {
	d.locker.Close()
	d.aside.Close()
}
