// Command go lets the conformance runner drive the Go client. The README of
// the conformance directory describes its lines.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/corral-cache/corral/clients/go/corral"
)

type command struct {
	Op string `json:"op"`

	Addresses      string  `json:"addresses"`
	Namespace      string  `json:"namespace"`
	TimeoutMs      millis  `json:"timeout_ms"`
	TTLMs          millis  `json:"ttl_ms"`
	StaleMs        millis  `json:"stale_ms"`
	StaleIfErrorMs millis  `json:"stale_if_error_ms"`
	Beta           float64 `json:"beta"`
	L1Ms           millis  `json:"l1_ms"`
	Compress       bool    `json:"compress"`
	Pool           string  `json:"pool"`
	PoolLimit      int     `json:"pool_limit"`
	MaxWaiters     int     `json:"max_waiters"`
	Valkey         string  `json:"valkey"`

	Keys         []string       `json:"keys"`
	Many         bool           `json:"many"`
	WaitMs       millis         `json:"wait_ms"`
	RequireFresh bool           `json:"require_fresh"`
	Fallback     string         `json:"fallback"`
	Values       map[string]any `json:"values"`
	Tags         []string       `json:"tags"`
	DoNotStore   bool           `json:"do_not_store"`
	Error        string         `json:"error"`
	Soft         bool           `json:"soft"`
	EndWithParts bool           `json:"end_with_parts"`
	Nested       bool           `json:"nested"`
	Apart        bool           `json:"apart"`
}

type millis int64

func (ms millis) duration() time.Duration { return time.Duration(ms) * time.Millisecond }

type event struct {
	Event   string            `json:"event"`
	Keys    []string          `json:"keys,omitempty"`
	Results map[string]result `json:"results,omitempty"`
	Direct  int32             `json:"direct,omitempty"`
	Error   string            `json:"error,omitempty"`
	Message string            `json:"message,omitempty"`
}

type result struct {
	Value  any           `json:"value"`
	Source corral.Source `json:"source"`
	Stored bool          `json:"stored"`
	Tags   []string      `json:"tags"`
}

type loaderError string

func (e loaderError) Error() string { return string(e) }

type driver struct {
	client *corral.Client
	cache  *corral.Cache[any]
	// settings is the connect command.
	settings command
	// mu guards the output and loaders, which has the input of each running loader, innermost last.
	mu      sync.Mutex
	loaders []chan command
	// direct counts the direct hits of the fetch that is running.
	direct atomic.Int32
}

func main() {
	d := new(driver)
	for input := json.NewDecoder(os.Stdin); ; {
		var c command
		switch err := input.Decode(&c); {
		case errors.Is(err, io.EOF):
			return
		case err != nil:
			log.Fatal(err)
		case c.Op == "loaded" || c.Nested:
			d.innermost(c.Op == "loaded") <- c
		default:
			go d.obey(context.Background(), &c)
		}
	}
}

// innermost returns the input of the last loader that started.
func (d *driver) innermost(ending bool) chan<- command {
	d.mu.Lock()
	defer d.mu.Unlock()
	last := len(d.loaders) - 1
	input := d.loaders[last]
	if ending {
		d.loaders = d.loaders[:last]
	}
	return input
}

func (d *driver) obey(ctx context.Context, c *command) {
	if c.Apart {
		ctx = apart(ctx)
	}
	e := done(d.run(ctx, c))
	e.Direct = d.direct.Swap(0)
	d.emit(e)
}

func (d *driver) emit(e event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(e); err != nil {
		panic(err)
	}
}

func done(results map[string]corral.Result[any], err error) event {
	e := event{Event: "done", Results: map[string]result{}}
	for key, r := range results {
		e.Results[key] = result{Value: r.Value, Source: r.Source, Stored: r.Version != 0, Tags: tagsOf(r)}
	}
	if err == nil {
		return e
	}
	e.Error, e.Message = "other", err.Error()
	switch {
	case errors.As(err, new(*corral.BusyError)):
		e.Error = "busy"
	case errors.As(err, new(*corral.FailingError)):
		e.Error = "failing"
	case errors.As(err, new(loaderError)):
		e.Error = "loader"
	case errors.Is(err, corral.ErrUnavailable):
		e.Error = "unavailable"
	case status.Code(err) == codes.Aborted: // The driver also builds with the first release, which lacks ErrInDoubt.
		e.Error = "in-doubt"
	}
	return e
}

func (d *driver) run(ctx context.Context, c *command) (results map[string]corral.Result[any], err error) {
	switch c.Op {
	case "connect":
		err = d.connect(ctx, c)
	case "fetch":
		return d.fetch(ctx, c)
	case "get":
		return d.get(ctx, c)
	case "put":
		if len(c.Keys) > 1 {
			return nil, d.cache.PutMany(ctx, c.Values)
		}
		err = d.cache.Put(ctx, c.Keys[0], c.Values[c.Keys[0]])
	case "increment":
		_, err = d.cache.Increment(ctx, c.Keys[0], 1)
	case "invalidate":
		_, err = d.client.Invalidate(ctx, corral.Invalidation{Keys: c.Keys, Tags: c.Tags, Soft: c.Soft})
	default:
		err = errors.New("unknown op " + c.Op)
	}
	return nil, err
}

func (d *driver) connect(ctx context.Context, c *command) (err error) {
	d.settings = *c
	if d.client, err = d.newClient(c.Namespace); err != nil {
		return err
	}
	if c.L1Ms == 0 {
		d.cache = d.newCache(d.client, false)
		return nil
	}
	d.cache = d.newCache(d.client, false, corral.WithL1(corral.L1{Lifetime: c.L1Ms.duration()}))
	return d.cache.WaitForL1(ctx)
}

func (d *driver) newClient(namespace string) (*corral.Client, error) {
	c := &d.settings
	opts := corral.Options{
		Namespace:  namespace,
		Timeout:    c.TimeoutMs.duration(),
		Pool:       corral.Pool{Name: c.Pool, Limit: c.PoolLimit},
		MaxWaiters: c.MaxWaiters,
	}
	readDirectly(&opts, c.Valkey, func() { d.direct.Add(1) })
	return corral.Connect(c.Addresses, opts)
}

func (d *driver) newCache(client *corral.Client, endsWithParts bool, options ...corral.CacheOption) *corral.Cache[any] {
	c := &d.settings
	policy := corral.Policy{
		TTL: c.TTLMs.duration(), Stale: c.StaleMs.duration(), StaleIfError: c.StaleIfErrorMs.duration(),
		Beta: cmp.Or(c.Beta, corral.Off), Jitter: corral.Off,
	}
	if endsWithParts {
		endWithParts(&policy)
	}
	if c.Compress {
		options = append(options, corral.WithCompression(1024))
	}
	return corral.NewCache[any](client, policy, options...)
}

// cacheFor returns the cache that a fetch or a get goes through. A second client lasts until the driver exits.
func (d *driver) cacheFor(c *command) *corral.Cache[any] {
	if c.Namespace == "" && !c.EndWithParts {
		return d.cache
	}
	client := d.client
	if c.Namespace != "" {
		var err error
		if client, err = d.newClient(c.Namespace); err != nil {
			panic(err)
		}
	}
	return d.newCache(client, c.EndWithParts)
}

func (d *driver) get(ctx context.Context, c *command) (map[string]corral.Result[any], error) {
	if c.Many {
		return d.cacheFor(c).GetMany(ctx, c.Keys)
	}
	r, err := d.cacheFor(c).Get(ctx, c.Keys[0])
	return only(c.Keys[0], r, err)
}

func only(key string, r corral.Result[any], err error) (map[string]corral.Result[any], error) {
	switch {
	case errors.Is(err, corral.ErrNotFound), errors.Is(err, corral.ErrMiss):
		return map[string]corral.Result[any]{}, nil
	case err != nil:
		return nil, err
	}
	return map[string]corral.Result[any]{key: r}, nil
}

func (d *driver) fetch(ctx context.Context, c *command) (map[string]corral.Result[any], error) {
	options := []corral.FetchOption{corral.Wait(c.WaitMs.duration())}
	if c.RequireFresh {
		options = append(options, corral.RequireFresh())
	}
	if c.Fallback != "" {
		options = append(options, corral.FallbackValue(c.Fallback))
	}
	if c.Many {
		return d.cacheFor(c).FetchManyResults(ctx, c.Keys, d.loadMany, options...)
	}
	r, err := d.cacheFor(c).FetchResult(ctx, c.Keys[0], d.load, options...)
	return only(c.Keys[0], r, err)
}

func (d *driver) load(ctx context.Context, item *corral.Item) (any, error) {
	values, err := d.loadMany(ctx, corral.Items{item.Key(): item})
	value, found := values[item.Key()]
	if err == nil && !found {
		err = corral.ErrNotFound
	}
	return value, err
}

func (d *driver) loadMany(ctx context.Context, items corral.Items) (map[string]any, error) {
	input := make(chan command)
	d.mu.Lock()
	d.loaders = append(d.loaders, input)
	d.mu.Unlock()
	d.emit(event{Event: "loading", Keys: items.Keys()})
	answer := <-input
	for ; answer.Nested; answer = <-input {
		d.obey(ctx, &answer)
	}
	if answer.Error != "" {
		return nil, loaderError(answer.Error)
	}
	for _, item := range items {
		item.Tag(answer.Tags...)
		if answer.DoNotStore {
			item.DoNotStore()
		}
	}
	return answer.Values, nil
}
