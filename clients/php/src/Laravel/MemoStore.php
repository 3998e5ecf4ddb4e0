<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Internal\Host;
use Corral\Internal\Loading;
use Corral\Internal\Parts;
use Illuminate\Cache\MemoizedStore;

/** @internal the store of Cache::memo() */
final class MemoStore extends MemoizedStore implements Lends
{
    /** @var array<array-key, \WeakReference<Parts>> by name, the callback that last read it */
    private array $readBy = [];

    public function get($key): mixed
    {
        Host::$loading && $this->renew($key);

        return parent::get($key);
    }

    /**
     * @param array<mixed> $keys
     * @return array<array-key, mixed>
     */
    public function many(array $keys): array
    {
        Host::$loading && array_map($this->renew(...), $keys);

        return parent::many($keys);
    }

    public function lend(string|int $key, mixed $ttl, \Closure $callback): array
    {
        Host::$loading && $this->renew($key);
        $name = $this->prefix($key);
        if (isset($this->cache[$name])) {
            return [$this->cache[$name], true];
        }
        $result = $this->repository->rememberWithWarmth($key, $ttl, $callback);
        // As in Laravel, a read is memoized and a write is not.
        if ($result[1]) {
            $this->cache[$name] = $result[0];
        } else {
            unset($this->cache[$name]);
        }

        return $result;
    }

    /** Makes calls that throw while Corral is away. */
    public function strictly(\Closure $calls): mixed
    {
        $cache = $this->repository;
        $this->repository = $cache instanceof CorralRepository ? $cache->strict() : $cache;
        try {
            return $calls();
        } finally {
            $this->repository = $cache;
        }
    }

    /** What was memoized before a callback began may have been invalidated since, so the callback reads it once more. */
    private function renew(mixed $key): void
    {
        [$name, $parts] = [$this->prefix($key), Loading::parts()];
        if ($parts !== null && ($this->readBy[$name] ?? null)?->get() !== $parts) {
            unset($this->cache[$name]);
            $this->readBy[$name] = \WeakReference::create($parts);
        }
    }
}
