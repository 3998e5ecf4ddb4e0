<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Corral\Internal\Host;
use Corral\Internal\Loading;
use Psr\Cache\CacheItemPoolInterface;
use Symfony\Component\Cache\Adapter\ChainAdapter;
use Symfony\Component\Cache\Adapter\NullAdapter;
use Symfony\Component\Cache\CacheItem;
use Symfony\Contracts\Cache\ItemInterface;

/**
 * A chain that ends in Corral. Symfony 7.4's own fills its last pool with getItem() and save(), which take no lease.
 *
 * @internal
 */
final class LeasedChain extends ChainAdapter
{
    public readonly ChainAdapter $front;
    public readonly CorralCache $last;

    /** @param non-empty-list<CacheItemPoolInterface> $pools */
    public function __construct(public readonly array $pools, private readonly int $lifetime = 0)
    {
        parent::__construct($pools, $lifetime);
        $this->last = array_pop($pools);
        // A chain leaves APCu out where that is off, and must not end up empty.
        $this->front = new ChainAdapter([new NullAdapter(), ...$pools], $lifetime);
    }

    /** @param array<string, mixed>|null $metadata */
    public function get(string $key, callable $callback, ?float $beta = null, ?array &$metadata = null): mixed
    {
        if (self::readsParts()) {
            return $this->fromLast($key, $callback, $beta, $metadata);
        }
        $fetch = function (ItemInterface $copy, bool &$keep) use ($key, $callback, $beta): mixed {
            $compute = static function (ItemInterface $item, bool &$save) use ($callback, &$keep): mixed {
                $value = $callback($item, $save);
                $keep = $save;

                return $value;
            };
            $value = $this->last->get($key, $compute, $beta, $described);
            if (isset($described[ItemInterface::METADATA_EXPIRY])) {
                $seconds = (int) round($described[ItemInterface::METADATA_EXPIRY] - microtime(true));
                $copy->expiresAfter($seconds);
                $keep = $keep && $seconds > 0;
            }

            return $value;
        };

        return $this->front->get($key, $fetch, $beta === INF ? INF : 0, $metadata);
    }

    /**
     * get() without the earlier pools' copies, which no invalidation on another host and none of a tag can reach.
     *
     * @param array<string, mixed>|null $metadata
     */
    public function fromLast(string $key, callable $callback, ?float $beta, ?array &$metadata): mixed
    {
        return $this->last->get($key, function (ItemInterface $item, bool &$save) use ($key, $callback): mixed {
            $value = $callback($item, $save);
            $save && $this->front->deleteItem($key);

            return $value;
        }, $beta, $metadata);
    }

    public function getItem(mixed $key): CacheItem
    {
        return self::readsParts() ? $this->last->getItem($key) : parent::getItem($key);
    }

    /**
     * @param array<mixed> $keys
     * @return iterable<string, CacheItem>
     */
    public function getItems(array $keys = []): iterable
    {
        return self::readsParts() ? $this->last->getItems($keys) : parent::getItems($keys);
    }

    public function hasItem(mixed $key): bool
    {
        return self::readsParts() ? $this->last->hasItem($key) : parent::hasItem($key);
    }

    public function withSubNamespace(string $namespace): static
    {
        $pools = array_map(static fn (object $pool) => $pool->withSubNamespace($namespace), $this->pools);

        return new self($pools, $this->lifetime);
    }

    private static function readsParts(): bool
    {
        return Host::$loading && Loading::parts() !== null;
    }
}
