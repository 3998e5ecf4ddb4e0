<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Client;
use Corral\Exception\UnavailableException;
use Corral\Internal\Halves;
use Illuminate\Cache\TaggableStore;
use Illuminate\Contracts\Cache\Lock;
use Illuminate\Contracts\Cache\LockProvider;

/** The part of Laravel's cache that has no callback, and so takes no lease. It has every method of the Redis store. */
final class CorralStore extends TaggableStore implements FlushesLocks, LockProvider
{
    /** @internal */
    public Halves $halves;

    /** @internal an outage throws from every method, as it does on Redis */
    public bool $strict = false;

    private Client $client;
    private ?Signals $signals = null;
    private readonly string $configuredPrefix;

    /** The store whose tags() made this one. On Redis the two are one, and so always have the same prefix. */
    private ?self $root = null;

    /** @var \WeakMap<self, \WeakReference<self>>|null the stores that have this one as their root */
    private ?\WeakMap $tagged = null;

    /**
     * @internal the service provider makes it
     * @param \Closure(string): Client $connect takes the prefix, which the policies depend on
     * @param (\Closure(\Illuminate\Database\Connection): bool)|null $hasOutbox
     */
    public function __construct(
        private readonly \Closure $connect,
        public Keys $keys,
        private LockStore $lockStore,
        public readonly Transactions $transactions,
        /** @internal */
        public readonly Unfinished $unfinished,
        private readonly bool $throw,
        private readonly ?\Closure $hasOutbox = null,
    ) {
        $this->halves = ($this->client = $connect($keys->prefix))->halves();
        $this->configuredPrefix = $keys->prefix;
    }

    public function __clone()
    {
        $this->tagged = null;
    }

    /** For what Laravel's API lacks, such as soft invalidation. Its keys start with getPrefix(). */
    public function client(): Client
    {
        return $this->client;
    }

    public function getPrefix(): string
    {
        return $this->keys->prefix;
    }

    public function setPrefix(mixed $prefix): void
    {
        $closed = Keys::closed("$prefix");
        // The lock store's own prefix need not be the configured one, and other processes use its own.
        $locks = $closed === $this->configuredPrefix
            ? $this->lockStore->without('setPrefix')
            : $this->lockStore->with('setPrefix', $prefix);
        $client = ($this->connect)($closed);
        $stores = [$this];
        foreach ($this->tagged ?? [] as $kept) {
            $stores[] = $kept->get();
        }
        foreach ($stores as $store) {
            [$store->keys, $store->lockStore] = [$store->keys->withPrefix($closed), $locks];
            [$store->client, $store->halves] = [$client, $client->halves()];
        }
    }

    public function get($key): mixed
    {
        if (\is_string($key) && $this->unfinished->unsent === [] && !$this->keys->isSignal($key)) {
            $value = $this->halves->hit($this->keys->stored($key), \hrtime(true), $read);
            if ($read instanceof UnavailableException) {
                return $this->strict ? throw $read : null;
            }
            if ($value !== null || $read === null) {
                return $value;
            }
        }

        return current($this->many([$key]));
    }

    /**
     * @param array<mixed> $keys
     * @return array<array-key, mixed>
     */
    public function many(array $keys): array
    {
        $values = $stored = [];
        foreach (array_map(Keys::text(...), $keys) as $key) {
            $name = $this->keys->stored($key);
            $values[$key] = null;
            if ($this->keys->isSignal($key)) {
                $values[$key] = $this->signal($key);
            } elseif ($held = $this->unfinished->held($name)) {
                $values[$key] = ($held->value)();
            } else {
                $stored[$key] = $name;
            }
        }
        $entries = $this->strict ? $this->client->peekMany($stored) : $this->client->peekAvailable($stored);
        foreach ($stored as $key => $name) {
            $values[$key] = Entries::servable($entries[$name] ?? null) ? $entries[$name]->value : null;
        }

        return $values;
    }

    public function put($key, $value, $seconds): bool
    {
        return $this->putMany([Keys::text($key) => $value], $seconds);
    }

    public function forever($key, $value): bool
    {
        return $this->put($key, $value, null);
    }

    /** @param array<array-key, mixed> $values */
    public function putMany(array $values, $seconds): bool
    {
        $seconds = $seconds === null ? null : (int) max(1, $seconds);
        $written = $values !== [];
        $stored = [];
        foreach ($values as $key => $value) {
            if ($other = $this->keeperOf($key)) {
                $written = $other->put("$key", $value, $seconds) && $written;
            } else {
                $stored[$this->keys->stored($key)] = $value;
            }
        }
        try {
            $this->entries()->put($stored, $seconds);
        } catch (UnavailableException $outage) {
            if ($this->throw || $this->strict || array_filter(array_keys($values), $this->keys->isSignal(...))) {
                throw $outage;
            }
            $this->client->options->log('error', 'the write failed', (string) array_key_first($values), $outage);

            return false;
        }

        return $written;
    }

    public function add(mixed $key, mixed $value, int $seconds): bool
    {
        return $this->keeperOf($key)?->add($key, $value, max(1, $seconds))
            ?? $this->entries()->add($this->keys->stored($key), $value, max(1, $seconds));
    }

    public function increment($key, $value = 1): int|false
    {
        return $this->keeperOf($key)?->increment($key, $value)
            ?? $this->entries()->increment($this->keys->stored($key), (int) $value);
    }

    public function decrement($key, $value = 1): int|false
    {
        return $this->increment($key, -$value);
    }

    public function touch($key, $seconds): bool
    {
        if ($other = $this->keeperOf($key)) {
            return ($value = $other->get($key)) !== null && $other->put($key, $value, $seconds);
        }

        return $this->entries()->touch($this->keys->stored($key), (int) max(1, $seconds));
    }

    public function forget($key): bool
    {
        if ($other = $this->keeperOf($key)) {
            return $other->forget($key);
        }
        $name = $this->keys->stored($key);
        $held = $this->unfinished->held($name);

        return $this->invalidate([$name]) || $held !== null;
    }

    public function flush(): bool
    {
        $this->invalidate(all: true);

        return true;
    }

    /**
     * @internal
     * @param list<string> $tags
     */
    public function flushTags(array $tags): void
    {
        $this->invalidate(tags: $tags);
    }

    /** Corral keeps no list of a tag's keys, so there is nothing to prune. */
    public function flushStaleTags(): void
    {
    }

    public function tags(mixed $names): CorralTaggedCache
    {
        $names = \is_array($names) ? $names : \func_get_args();
        $store = clone $this;
        $store->keys = $this->keys->withTags($names);
        $root = $store->root = $this->root ?? $this;
        $root->tagged ??= new \WeakMap();
        $root->tagged[$store] = \WeakReference::create($store);

        return new CorralTaggedCache($store, new CorralTagSet($store, $names));
    }

    public function lock($name, $seconds = 0, $owner = null): Lock
    {
        return $this->lockStore->lock($name, $seconds, $owner);
    }

    public function restoreLock($name, $owner): Lock
    {
        return $this->lockStore->call('restoreLock', $name, $owner);
    }

    public function flushLocks(): bool
    {
        return $this->lockStore->call('flushLocks');
    }

    public function hasSeparateLockStore(): bool
    {
        return true;
    }

    /** The lock store's. No cached value is there. */
    public function connection(): mixed
    {
        return $this->lockStore->call('connection');
    }

    public function lockConnection(): mixed
    {
        return $this->lockStore->call('lockConnection');
    }

    public function getRedis(): mixed
    {
        return $this->lockStore->call('getRedis');
    }

    /**
     * Corral has no connections to choose from. The "redis" session driver calls this on its own copy of the store,
     * where an outage that read as a miss would replace a visitor's session with an empty one.
     */
    public function setConnection(mixed $connection): void
    {
        $this->strict = true;
    }

    public function setLockConnection(mixed $connection): static
    {
        $this->lockStore = $this->lockStore->with('setLockConnection', $connection);

        return $this;
    }

    /** @internal */
    public function lockCache(): ?LockRepository
    {
        return $this->lockStore->cache();
    }

    /** @internal */
    public function entries(): Entries
    {
        return new Entries($this->client, $this->unfinished, $this->keys->tags);
    }

    private function keeperOf(mixed $key): ?LockRepository
    {
        return $this->keys->isSignal(Keys::text($key)) ? $this->lockStore->cache() : null;
    }

    private function signal(string $key): mixed
    {
        if ($other = $this->lockStore->cache()) {
            return $other->get($key);
        }
        $name = $this->keys->stored($key);
        $read = fn (): mixed => $this->client->peek($name)?->value;

        return ($this->signals ??= new Signals())->read($name, fn (): mixed => $this->client->apart($read));
    }

    /**
     * Returns whether one of the keys had a value, or may have had.
     *
     * @param list<string> $keys
     * @param list<string> $tags
     */
    private function invalidate(array $keys = [], array $tags = [], bool $all = false): bool
    {
        $open = $this->transactions->open();
        if ($open && $this->unfinished->owing === null) {
            $this->transactions->sendBeforeJobs();
        }
        $this->unfinished->invalidated($open ? $this->client : null, $keys, $tags, $all);
        $inOutbox = $open && $this->addToOutboxes([$keys, $tags, $all]);
        try {
            $all && $this->client->invalidateAll();

            return $this->client->invalidate($keys, $tags) > 0;
        } catch (UnavailableException $outage) {
            // The commit sends it again, and logs an outage that has lasted.
            return $inOutbox && !$this->strict ?: throw $outage;
        }
    }

    /** @param array{list<string>, list<string>, bool} $what */
    private function addToOutboxes(array $what): bool
    {
        $added = false;
        try {
            [$options, $work] = [$this->client->options, $this->unfinished];

            return $added = $this->hasOutbox !== null
                && $this->transactions->addToOutboxes($work, $options, $this->hasOutbox, $what);
        } finally {
            $this->unfinished->inOutbox = $this->unfinished->inOutbox && $added;
        }
    }
}
