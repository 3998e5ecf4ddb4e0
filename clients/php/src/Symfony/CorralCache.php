<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Corral\Client;
use Corral\Exception\CodecException;
use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Halves;
use Corral\Internal\Loading;
use Corral\Internal\Part;
use Corral\Item;
use Corral\Policy;
use Corral\Rpc\Freshness;
use Psr\Cache\CacheItemInterface;
use Symfony\Component\Cache\Adapter\TagAwareAdapter;
use Symfony\Component\Cache\Adapter\TagAwareAdapterInterface;
use Symfony\Component\Cache\CacheItem;
use Symfony\Component\Cache\Exception\InvalidArgumentException;
use Symfony\Component\Cache\ResettableInterface;
use Symfony\Contracts\Cache\TagAwareCacheInterface;

/**
 * A Symfony cache pool whose get() goes through a lease. The PSR-6 methods take none.
 *
 * Keys are typed mixed so that one class fits psr/cache 1 to 3.
 */
final class CorralCache implements Namespaced, ResettableInterface, TagAwareAdapterInterface, TagAwareCacheInterface
{
    /** @internal Starts a pool's tag. Symfony refuses "@" in a tag, so it cannot be an application's. */
    public const POOL = '@pool:';

    private const MAX_DEFERRED = 1000;

    /** @var array<array-key, CacheItem> */
    private array $deferred = [];

    /** @var array<array-key, bool> for each key whose callback runs now, whether that has saved the key itself */
    private array $computing = [];

    private ?Halves $halves = null;

    /** Follows each key, so that policies match the start of the key as the application gives it. */
    private string $suffix;

    /** @var list<string> those by which clear() finds an entry: the pool's, and one for each sub-namespace */
    private array $poolTags;

    /**
     * framework.cache passes these by position.
     *
     * @param string $namespace sets this pool's keys apart from other pools' in the client's namespace
     * @param int $defaultLifetime seconds, for an item with no expiry; 0 for its prefix's ttl, or else forever
     */
    public function __construct(
        private readonly Client $corral,
        string $namespace = '',
        private readonly int $defaultLifetime = 0,
    ) {
        $this->suffix = $namespace === '' ? '' : "@$namespace";
        $this->poolTags = $namespace === '' ? [] : [self::POOL . $namespace];
    }

    public function __destruct()
    {
        $this->commit();
    }

    /**
     * @param array<string, mixed>|null $metadata
     * @throws CorralException only if a policy asks for that, or is invalid
     */
    public function get(string $key, callable $callback, ?float $beta = null, ?array &$metadata = null): mixed
    {
        if (!(($beta ?? 0) >= 0)) {
            throw new InvalidArgumentException('$beta must be at least 0, not ' . \var_export($beta, true));
        }
        $name = $this->stored($key);
        if (isset($this->deferred[$name])) {
            $this->commit();
        }
        $read = false;
        $now = \hrtime(true);
        try {
            ($this->halves ??= $this->corral->halves())->expectAtLeast($name, $this->poolTags);
            // Most calls are plain hits that do not ask for the metadata, and those build nothing.
            $value = $beta === null && \func_num_args() < 4 ? $this->halves->hit($name, $now, $read) : null;
        } catch (CorralException) {
            $read = false;
        }

        return $value ?? (new Computation($this, $this->corral, $key, $name, $callback))
            ->value($beta, $now, $read, $metadata);
    }

    public function withSubNamespace(string $namespace): static
    {
        $namespace = \substr($this->suffix, 1) . ':' . CacheItem::validateKey($namespace);
        $pool = new self($this->corral, $namespace, $this->defaultLifetime);
        $pool->poolTags = [...$this->poolTags, ...$pool->poolTags];

        return $pool;
    }

    public function delete(string $key): bool
    {
        return $this->deleteItem($key);
    }

    /** @param array<string|int|\Stringable> $tags any client's, so Symfony's reserved characters are allowed */
    public function invalidateTags(array $tags): bool
    {
        $tags = array_map(strval(...), array_values($tags));
        if (in_array('', $tags, true)) {
            throw new InvalidArgumentException('a tag must not be empty');
        }

        return $this->attempt('tags were not invalidated', fn () => $this->corral->invalidate(tags: $tags));
    }

    public function getItem(mixed $key): CacheItem
    {
        return $this->read([$key], true)->current();
    }

    /**
     * @param array<mixed> $keys
     * @return \Generator<string, CacheItem>
     */
    public function getItems(array $keys = []): iterable
    {
        return $this->read($keys, false);
    }

    public function hasItem(mixed $key): bool
    {
        return $this->getItem($key)->isHit();
    }

    public function save(CacheItemInterface $item): bool
    {
        return $this->saveDeferred($item) && $this->commit();
    }

    public function saveDeferred(CacheItemInterface $item): bool
    {
        if (!$item instanceof CacheItem) {
            return false;
        }
        $this->deferred[$this->stored($item->getKey())] = $item;

        return count($this->deferred) < self::MAX_DEFERRED || $this->commit();
    }

    public function commit(): bool
    {
        [$items, $this->deferred] = [$this->deferred, []];
        $saved = true;
        foreach ($items as $name => $item) {
            $saved = $this->attempt('the item was not saved', fn () => $this->put("$name", $item), "$name") && $saved;
        }

        return $saved;
    }

    public function deleteItem(mixed $key): bool
    {
        return $this->deleteItems([$key]);
    }

    /** @param array<mixed> $keys */
    public function deleteItems(array $keys): bool
    {
        $names = array_map($this->stored(...), array_values($keys));
        $this->deferred = array_diff_key($this->deferred, array_flip($names));
        // A TagAwareAdapter invalidates a tag by deleting a key. That must reach the entries that get() has tagged too.
        $tags = [];
        foreach ($keys as $key) {
            if (str_ends_with("$key", TagAwareAdapter::TAGS_PREFIX) && $key !== TagAwareAdapter::TAGS_PREFIX) {
                $tags[] = substr($key, 0, -strlen(TagAwareAdapter::TAGS_PREFIX));
            }
        }

        return $this->attempt('not deleted', fn () => $this->corral->invalidate($names, $tags), $names[0] ?? null);
    }

    /** Corral cannot list keys, so a prefix clears the whole pool too. */
    public function clear(string $prefix = ''): bool
    {
        $this->deferred = [];

        return $this->attempt('the pool was not cleared', fn () => $this->poolTags === []
            ? $this->corral->invalidateAll()
            : $this->corral->invalidate(tags: end($this->poolTags)));
    }

    /** Leaves nothing of a request or message for the next one. */
    public function reset(): void
    {
        $this->commit();
        $this->corral->runDeferred();
    }

    /**
     * Runs a callback of get(), and tells $target how to store its value.
     *
     * @internal
     * @param bool $save is cleared if nothing is left for the lease to store
     */
    public function compute(CacheItem $item, callable $callback, Item $target, bool &$save): mixed
    {
        $name = $target->key;
        if (isset($this->computing[$name])) {
            // Symfony lets a callback ask for its own key, and stores only the outer result.
            return $callback($item, $save);
        }
        $this->computing[$name] = false;
        try {
            $value = $callback($item, $save);
            $savedItself = $this->computing[$name];
        } finally {
            unset($this->computing[$name]);
        }
        $target->tag(...$this->tags($item));
        $target->ttl(Items::lifetime($item) ?? $this->defaultLifetime($name));
        $target->jitter($this->corral->options->policyFor($name)->jitter ?? 0);
        if (!$save) {
            $target->doNotStore();
        } elseif ($savedItself) {
            // That write has outdated the lease, yet the callback's result is the later one.
            $target->doNotStore(0);
            $this->saveResult($name, $item->set($value));
            $save = false;
        } else {
            // Symfony's pools store the result with save(), which commits what is deferred.
            unset($this->deferred[$name]);
            $this->commit();
        }

        return $value;
    }

    /**
     * save() for the result of the running callback, when no lease can store it.
     *
     * @internal
     */
    public function saveResult(string $name, CacheItem $item): void
    {
        unset($this->deferred[$name]);
        $this->commit();
        $whole = $this->corral->halves()->whole($name, Loading::parts(), $this->tags($item), INF);
        $this->attempt('the item was not saved', fn () => $this->put($name, $item, $whole), $name);
    }

    /**
     * @internal
     * @return list<string>
     */
    public function tags(CacheItem $item): array
    {
        return [...Items::tags($item), ...$this->poolTags];
    }

    /**
     * @param array<mixed> $keys
     * @param bool $alone as for Items::create()
     * @return \Generator<string, CacheItem>
     */
    private function read(array $keys, bool $alone): \Generator
    {
        $names = array_map($this->stored(...), $keys);
        if ($this->deferred !== [] && array_intersect_key(array_flip($names), $this->deferred) !== []) {
            $this->commit();
        }
        $entries = [];
        try {
            $alone && ($this->halves ??= $this->corral->halves())->expectAtLeast($names[0], $this->poolTags);
            $entries = $this->corral->peekAvailable($names, $failure, Freshness::FRESH);
        } catch (CorralException $refusal) {
            $failure = $refusal;
        }
        if (isset($failure)) {
            $level = $failure instanceof UnavailableException ? 'warning' : 'error';
            $this->corral->options->log($level, 'the read counts as a miss', (string) current($keys), $failure);
        }

        // A generator keeps a numeric key a string.
        return (static function () use ($keys, $names, $entries, $alone): \Generator {
            foreach (array_unique($keys) as $index => $key) {
                $entry = $entries[$names[$index]] ?? null;
                yield $key => Items::create("$key", $entry?->found ? $entry : null, $alone);
            }
        })();
    }

    private function put(string $name, CacheItem $item, ?Part $whole = null): void
    {
        if (isset($this->computing[$name])) {
            $this->computing[$name] = true;
        }
        $ttl = Items::lifetime($item) ?? $this->defaultLifetime($name);
        $ttl = min($ttl, (Part::left($whole->freshUntil ?? INF) ?? INF) / 1e3);
        if ($ttl < 0.001 || $whole?->mayBePut() === false) {
            $this->corral->invalidate($name);

            return;
        }
        $tags = $whole->tags ?? $this->tags($item);
        try {
            $this->corral->put($name, $item->get(), new Policy($ttl, stale: 0, staleIfError: 0, jitter: 0), $tags);
        } catch (CodecException $failure) {
            $this->corral->invalidate($name);

            throw $failure;
        }
    }

    private function stored(mixed $key): string
    {
        // Like Symfony's own pools, it minds reserved characters and integers only while assertions are on.
        \assert(CacheItem::validateKey($key) !== '');

        return ((\is_string($key) && $key !== '') || \is_int($key) ? $key : CacheItem::validateKey($key))
            . $this->suffix;
    }

    private function defaultLifetime(string $name): float
    {
        return $this->defaultLifetime > 0
            ? $this->defaultLifetime
            : $this->corral->options->policyFor($name)->ttl ?? Policy::FOREVER;
    }

    /** PSR-6 forbids exceptions from a failing backend. */
    private function attempt(string $problem, \Closure $write, ?string $key = null): bool
    {
        try {
            $write();

            return true;
        } catch (CorralException $failure) {
            $this->corral->options->log('error', $problem, $key, $failure);

            return false;
        }
    }
}
