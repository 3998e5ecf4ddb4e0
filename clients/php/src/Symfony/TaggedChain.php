<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Symfony\Component\Cache\Adapter\ChainAdapter;
use Symfony\Component\Cache\Adapter\TagAwareAdapterInterface;
use Symfony\Component\Cache\Adapter\TraceableAdapter;
use Symfony\Component\Cache\CacheItem;
use Symfony\Contracts\Cache\TagAwareCacheInterface;

/**
 * A LeasedChain as it is injected where tags are wanted. It reads from Corral alone, because no invalidation of a tag
 * could reach the earlier pools' copies. Its writes reach every pool, for those who read the plain chain.
 *
 * @internal
 */
final class TaggedChain extends ChainAdapter implements TagAwareAdapterInterface, TagAwareCacheInterface
{
    private readonly LeasedChain $chain;

    public function __construct(LeasedChain|TraceableAdapter $chain)
    {
        // The profiler wraps each pool, and has no getPool() in Symfony 5.4.
        $this->chain = $chain instanceof TraceableAdapter ? (fn () => $this->pool)->call($chain) : $chain;
        parent::__construct($this->chain->pools);
    }

    /** @param array<string, mixed>|null $metadata */
    public function get(string $key, callable $callback, ?float $beta = null, ?array &$metadata = null): mixed
    {
        return $this->chain->fromLast($key, $callback, $beta, $metadata);
    }

    public function getItem(mixed $key): CacheItem
    {
        return $this->chain->last->getItem($key);
    }

    /**
     * @param array<mixed> $keys
     * @return iterable<string, CacheItem>
     */
    public function getItems(array $keys = []): iterable
    {
        return $this->chain->last->getItems($keys);
    }

    public function hasItem(mixed $key): bool
    {
        return $this->chain->last->hasItem($key);
    }

    /** @param array<string> $tags */
    public function invalidateTags(array $tags): bool
    {
        return $this->chain->last->invalidateTags($tags);
    }

    public function withSubNamespace(string $namespace): static
    {
        return new self($this->chain->withSubNamespace($namespace));
    }
}
